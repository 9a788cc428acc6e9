"""The seq2seq task, as the steps see it."""

from collections.abc import Mapping
from typing import Any

from textmill.tasks.card import ModelCard
from textmill.tasks.seq2seq import columns, metrics, parallel, rows
from textmill.tasks.seq2seq.config import Seq2SeqConfig
from textmill.tasks.task import Serving, Task

_WARNINGS = {
    "split": "The text is longer than the model takes, so it was rewritten in pieces.",
    "unfinished": "Generation reached model.max_new_tokens, so part of the output is missing.",
    "unknown_characters": "The text has characters that the model can't read or write.",
}


class Seq2Seq(Task):
    config = Seq2SeqConfig
    model = "textmill.tasks.seq2seq.model:RewritingModel"
    gathers_answers = True
    read = staticmethod(parallel.read)
    read_inputs = staticmethod(parallel.read_inputs)
    input_text = staticmethod(columns.input_text)
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    answers = staticmethod(metrics.answers)
    baselines = staticmethod(metrics.baselines)
    statistics = staticmethod(metrics.statistics)
    metrics = staticmethod(metrics.metrics)

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"output": str, "warnings": [str]}
        return Serving("textmill.tasks.seq2seq.serving:TextRewriter", outputs, {"text": ["Any text, of any length."]})

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return "\n".join([prediction["output"], *(f"  ! {_WARNINGS[name]}" for name in prediction["warnings"])])
