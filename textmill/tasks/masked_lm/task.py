"""The masked-lm task, as the steps see it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.config.schema import Data
from textmill.data import spill
from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.arrays import is_blank
from textmill.data.reading.files import read_files
from textmill.data.reading.joining import join_parts
from textmill.data.reading.table import Part
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import iter_values
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.corpus import plain_documents, read_text_inputs, text_columns
from textmill.tasks.likelihood import STARTING_MODEL, likelihood_metrics, per_token_of, ratio
from textmill.tasks.masked_lm.config import MaskedConfig
from textmill.tasks.masked_lm.masking import hidden_words
from textmill.tasks.task import Serving, Task


class MaskedLM(Task):
    """Predicts hidden tokens of unlabelled rows: one text a line, or a column of a table."""

    config = MaskedConfig
    model = "textmill.tasks.masked_lm.model:MaskedLanguageModel"
    is_labelled = False

    def read(self, source: str, data: Data, options: ReadOptions, split: str) -> Table:
        documents = plain_documents(source, data)
        if documents is None:
            return read_table(source, options, split)
        as_lines = replace(options, format="lines")
        return join_parts(source, read_files(documents, as_lines))

    def read_inputs(self, source: str, data: Data, options: ReadOptions) -> Iterator[Part]:
        return read_text_inputs(source, data, options)

    def parse(self, config: MaskedConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        columns = text_columns(tables, config.data)
        rows = {}
        dropped = {}
        for split, table in tables.items():
            texts = table.cells[columns[split]].cast(pa.large_string())
            empty = is_blank(texts)
            every_row = {
                "text": texts,
                "answer": pa.repeat(pa.scalar("", pa.large_string()), len(texts)),
                "source_row": np.arange(len(texts)),
            }
            rows[split] = spill.select(pa.table(every_row), ~empty)
            dropped[split] = {"no_text": np.flatnonzero(empty).tolist()} if empty.any() else {}
        return Parsed(rows, {"text": columns["train"]}, dropped, [])

    def targets(
        self, config: MaskedConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return Targets(), []

    def metrics(self, targets: Targets) -> MetricSet:
        accuracy = Metric(lambda statistics, counts: ratio(statistics["correct"], statistics["tokens"], counts))
        return MetricSet(
            likelihood_metrics() | {"accuracy": accuracy},
            select="loss",
            gate="bits_per_byte",
            headline=["loss", "perplexity", "accuracy", "bits_per_byte"],
            baseline=STARTING_MODEL,
            baseline_metric="loss",
        )

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """Return the sums over each row's windows, and the size of its hidden words."""
        sums = {name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in outputs if name != "row"}
        hidden = ("".join(text[start:end] for start, end in hidden_words(text)) for text in iter_values(rows["text"]))
        return sums | {"bytes": np.array([len(words.encode()) for words in hidden])}

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return {STARTING_MODEL: score_base()}

    def comparable(self, statistics: Arrays, challenger: Arrays) -> Arrays:
        return per_token_of(challenger, statistics)

    def imported_card(self, card: ModelCard, config: MaskedConfig, model_config: Mapping[str, Any]) -> ModelCard:
        return card

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            "textmill.tasks.masked_lm.serving:BlankFiller",
            outputs={"text": str, "masks": [[{"token": str, "score": float}]]},
            example={"text": ["A [MASK]"]},
            params={"top_k": 5},
            network="textmill.tasks.torch_network:MaskedNetwork",
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        lines = ("  ".join(f"{fill['token']} {fill['score']:.3f}" for fill in mask) for mask in prediction["masks"])
        return "\n  ".join([prediction["text"], *lines])
