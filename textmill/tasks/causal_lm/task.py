"""The causal-lm task, as the steps see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from textmill.tasks.causal_lm import rows, statistics
from textmill.tasks.causal_lm.config import CausalConfig
from textmill.tasks.causal_lm.statistics import FREQUENCIES
from textmill.tasks.corpus import read_inputs
from textmill.tasks.likelihood import STARTING_MODEL, bits_per, likelihood_metrics
from textmill.tasks.protocol import Metric, ModelCard, Modelling, Serving, Targets, Task


class CausalLM(Task):
    config = CausalConfig
    is_running_text = True
    read = staticmethod(rows.read)
    read_inputs = staticmethod(read_inputs)
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    figures = staticmethod(statistics.figures)
    baselines = staticmethod(statistics.baselines)
    statistics = staticmethod(statistics.statistics)

    def metrics(self, targets: Targets) -> Mapping[str, Metric]:
        return likelihood_metrics() | {"bits_per_character": bits_per("characters")}

    def default_metric(self, targets: Targets) -> str:
        return "loss"

    def default_gate_metric(self, targets: Targets) -> str:
        return "bits_per_byte"

    def headline(self, targets: Targets) -> list[str]:
        return ["loss", "perplexity", "bits_per_character", "bits_per_byte"]

    def first_hurdle(self, targets: Targets) -> tuple[str, str]:
        return STARTING_MODEL if targets.options["pretrained"] else FREQUENCIES, "bits_per_byte"

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            Path(__file__).with_name("serving.py"),
            outputs={"text": str, "continuation": str},
            example={"text": ["The start of a text"]},
            params={"temperature": 0.8, "top_k": 0, "seed": 0, "max_new_tokens": 200},
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return str(prediction["text"])

    def modelling(self) -> Modelling:
        from textmill.tasks.causal_lm.model import CausalModelling

        return CausalModelling()


TASK = CausalLM()
