"""The masked-lm task, as the steps see it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data.spec import Parsed, Targets
from textmill.data.splits import values
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.corpus import read_inputs
from textmill.tasks.likelihood import STARTING_MODEL, likelihood_metrics, ratio
from textmill.tasks.masked_lm.config import MaskedConfig
from textmill.tasks.masked_lm.masking import hidden_words
from textmill.tasks.masked_lm.rows import parse, read
from textmill.tasks.task import Serving, Task


class MaskedLM(Task):
    config = MaskedConfig
    model = "textmill.tasks.masked_lm.model:MaskFiller"
    read = staticmethod(read)
    read_inputs = staticmethod(read_inputs)
    parse = staticmethod(parse)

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
        """The sums over each row's windows, and the size of its hidden words."""
        sums = {name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in outputs if name != "row"}
        hidden = ("".join(text[start:end] for start, end in hidden_words(text)) for text in values(rows["text"]))
        return sums | {"bytes": np.array([len(words.encode()) for words in hidden])}

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return {STARTING_MODEL: score_base()}

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            "textmill.tasks.masked_lm.serving:BlankFiller",
            outputs={"text": str, "masks": [[{"token": str, "score": float}]]},
            example={"text": ["A [MASK]"]},
            params={"top_k": 5},
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        lines = ("  ".join(f"{fill['token']} {fill['score']:.3f}" for fill in mask) for mask in prediction["masks"])
        return "\n  ".join([prediction["text"], *lines])
