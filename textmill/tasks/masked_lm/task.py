"""The masked-lm task, as the steps see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from textmill.data.splits import values
from textmill.tasks.corpus import read_inputs
from textmill.tasks.likelihood import STARTING_MODEL, likelihood_metrics, ratio
from textmill.tasks.masked_lm.config import MaskedConfig
from textmill.tasks.masked_lm.masking import hidden_words
from textmill.tasks.masked_lm.rows import parse, read
from textmill.tasks.protocol import Metric, ModelCard, Modelling, Parsed, Serving, Targets, Task

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays


class MaskedLM(Task):
    config = MaskedConfig
    read = staticmethod(read)
    read_inputs = staticmethod(read_inputs)
    parse = staticmethod(parse)

    def targets(
        self, config: MaskedConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return Targets(), []

    def metrics(self, targets: Targets) -> Mapping[str, Metric]:
        accuracy = Metric(lambda statistics, counts: ratio(statistics["correct"], statistics["tokens"], counts))
        return likelihood_metrics() | {"accuracy": accuracy}

    def default_metric(self, targets: Targets) -> str:
        return "loss"

    def default_gate_metric(self, targets: Targets) -> str:
        return "bits_per_byte"

    def headline(self, targets: Targets) -> list[str]:
        return ["loss", "perplexity", "accuracy", "bits_per_byte"]

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """The sums over each row's windows, and the size of its hidden words."""
        sums = {name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in outputs if name != "row"}
        hidden = ("".join(text[start:end] for start, end in hidden_words(text)) for text in values(rows["text"]))
        return sums | {"bytes": np.array([len(words.encode()) for words in hidden])}

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, starting_model: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return {STARTING_MODEL: starting_model()}

    def first_hurdle(self, targets: Targets) -> tuple[str, str]:
        return STARTING_MODEL, "loss"

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            Path(__file__).with_name("serving.py"),
            outputs={"text": str, "masks": [[{"token": str, "score": float}]]},
            example={"text": ["A [MASK]"]},
            params={"top_k": 5},
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        lines = ("  ".join(f"{fill['token']} {fill['score']:.3f}" for fill in mask) for mask in prediction["masks"])
        return "\n  ".join([prediction["text"], *lines])

    def modelling(self) -> Modelling:
        from textmill.tasks.masked_lm.model import MaskedModelling

        return MaskedModelling()


TASK = MaskedLM()
