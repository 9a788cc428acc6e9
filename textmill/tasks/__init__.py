"""The tasks. Each is one module or package with a `TASK`, and one entry here."""

import importlib

from textmill.errors import UserError
from textmill.tasks.protocol import Task
from textmill.wording import listed

TASKS = {
    "classify": "textmill.tasks.classify.task",
    "seq2seq": "textmill.tasks.seq2seq.task",
    "causal-lm": "textmill.tasks.causal_lm.task",
    "masked-lm": "textmill.tasks.masked_lm.task",
    "intent-slot": "textmill.tasks.intent_slot.task",
}


def get_task(name: object) -> Task:
    if not isinstance(name, str) or name not in TASKS:
        raise UserError(f"task is {name!r}. Choose one of {listed(TASKS)}.")
    task: Task = importlib.import_module(TASKS[name]).TASK
    return task
