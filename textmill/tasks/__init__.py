"""The tasks: what a model can be trained to do. Each is one package, and one entry in `TASKS`."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tasks.task import Task

TASKS = {
    "classify": "textmill.tasks.classify.task:Classify",
    "seq2seq": "textmill.tasks.seq2seq.task:Seq2Seq",
    "causal-lm": "textmill.tasks.causal_lm.task:CausalLM",
    "masked-lm": "textmill.tasks.masked_lm.task:MaskedLM",
    "intent-slot": "textmill.tasks.intent_slot.task:IntentSlot",
    "ner": "textmill.tasks.ner.task:Ner",
    "regress": "textmill.tasks.regress.task:Regress",
    "instruct": "textmill.tasks.instruct.task:Instruct",
}


def get_task(name: object, options: Mapping[str, Any] | None = None) -> Task:
    """Return the task of this name. With the `options` of targets or of a card, return their variant of it."""
    if not isinstance(name, str) or name not in TASKS:
        raise UserError(f"task is {name!r}. Choose one of {listed(TASKS)}.")
    task: Task = pkgutil.resolve_name(TASKS[name])()
    return task.variant_for_options(options or {})
