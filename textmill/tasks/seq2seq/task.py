"""The seq2seq task, as the steps see it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from textmill.data.reading import ReadOptions, Table
from textmill.data.reading.table import Part
from textmill.data.spec import Parsed, Targets
from textmill.evaluation.metrics import Arrays, MetricSet
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.seq2seq.config import Seq2SeqConfig, Seq2SeqData
from textmill.tasks.seq2seq.metrics import COPY, build_answers, build_metrics, copy_baseline, row_statistics
from textmill.tasks.seq2seq.rows import (
    choose_input_text,
    choose_targets,
    generation_options,
    parse_rows,
    read_source,
    read_source_inputs,
)
from textmill.tasks.task import Serving, Task

_WARNINGS = {
    "split": "The text is longer than the model takes, so it was rewritten in pieces.",
    "unfinished": "Generation reached model.max_new_tokens, so part of the output is missing.",
    "unknown_characters": "The text has characters that the model can't read or write.",
}


class Seq2Seq(Task):
    """Rewrites a text. A row has one or more references, any of which is a right answer."""

    config = Seq2SeqConfig
    model = "textmill.tasks.seq2seq.model:RewritingModel"
    generates = True
    gathers_answers = True

    def read(self, source: str, data: Seq2SeqData, options: ReadOptions, split: str) -> Table:
        return read_source(source, data, options, split)

    def read_inputs(self, source: str, data: Seq2SeqData, options: ReadOptions) -> Iterator[Part]:
        return read_source_inputs(source, data, options)

    def input_text(self, table: Table, taken: list[str]) -> str:
        return choose_input_text(table, taken)

    def parse(self, config: Seq2SeqConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_rows(config, tables)

    def targets(
        self, config: Seq2SeqConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return choose_targets(config, parsed), []

    def metrics(self, targets: Targets) -> MetricSet:
        return build_metrics()

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return row_statistics(outputs, rows)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return {COPY: copy_baseline(test)}

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return build_answers(statistics, rows)

    def imported_card(self, card: ModelCard, config: Seq2SeqConfig, model_config: Mapping[str, Any]) -> ModelCard:
        return replace(card, options=generation_options(config))

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"output": str, "warnings": [str]}
        return Serving(
            "textmill.tasks.seq2seq.serving:TextRewriter",
            outputs,
            {"text": ["Any text, of any length."]},
            network="textmill.tasks.torch_network:Seq2SeqNetwork",
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return "\n".join([prediction["output"], *(f"  ! {_WARNINGS[name]}" for name in prediction["warnings"])])
