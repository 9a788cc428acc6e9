"""The causal-lm task, as the steps see it."""

from collections.abc import Mapping
from typing import Any

from textmill.data.spec import Targets
from textmill.evaluation.metrics import MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.causal_lm import metrics, rows
from textmill.tasks.causal_lm.config import CausalConfig
from textmill.tasks.causal_lm.metrics import FREQUENCIES
from textmill.tasks.corpus import read_inputs
from textmill.tasks.likelihood import STARTING_MODEL, bits_per, likelihood_metrics
from textmill.tasks.task import Serving, Task


class CausalLM(Task):
    config = CausalConfig
    model = "textmill.tasks.causal_lm.model:NextToken"
    is_running_text = True
    read = staticmethod(rows.read)
    read_inputs = staticmethod(read_inputs)
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    figures = staticmethod(metrics.figures)
    baselines = staticmethod(metrics.baselines)
    statistics = staticmethod(metrics.statistics)

    def metrics(self, targets: Targets) -> MetricSet:
        return MetricSet(
            likelihood_metrics() | {"bits_per_character": bits_per("characters")},
            select="loss",
            gate="bits_per_byte",
            headline=["loss", "perplexity", "bits_per_character", "bits_per_byte"],
            baseline=STARTING_MODEL if targets.options.get("pretrained") else FREQUENCIES,
            baseline_metric="bits_per_byte",
        )

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            "textmill.tasks.causal_lm.serving:TextContinuer",
            outputs={"text": str, "continuation": str},
            example={"text": ["The start of a text"]},
            params={"temperature": 0.8, "top_k": 0, "seed": 0, "max_new_tokens": 200},
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return str(prediction["text"])
