"""The causal-lm task, as the steps see it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from textmill.config.schema import Data
from textmill.data.reading import ReadOptions, Table
from textmill.data.reading.table import Part
from textmill.data.spec import Parsed, Targets
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.causal_lm.config import CausalConfig
from textmill.tasks.causal_lm.metrics import FREQUENCIES, frequency_baseline, piece_statistics, read_samples
from textmill.tasks.causal_lm.rows import choose_targets, parse_rows, read_corpus
from textmill.tasks.corpus import read_text_inputs
from textmill.tasks.likelihood import STARTING_MODEL, bits_per, likelihood_metrics, per_token_of
from textmill.tasks.task import Serving, Task


class CausalLM(Task):
    """Predicts the next token of a running text, whose pieces are the rows."""

    config = CausalConfig
    model = "textmill.tasks.causal_lm.model:CausalLanguageModel"
    is_labelled = False
    is_running_text = True

    def read(self, source: str, data: Data, options: ReadOptions, split: str) -> Table:
        return read_corpus(source, data, options, split)

    def read_inputs(self, source: str, data: Data, options: ReadOptions) -> Iterator[Part]:
        return read_text_inputs(source, data, options)

    def parse(self, config: CausalConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_rows(config, tables)

    def targets(
        self, config: CausalConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return choose_targets(config, splits)

    def metrics(self, targets: Targets) -> MetricSet:
        return MetricSet(
            likelihood_metrics() | {"bits_per_character": bits_per("characters")},
            select="loss",
            gate="bits_per_byte",
            headline=["loss", "perplexity", "bits_per_character", "bits_per_byte"],
            baseline=STARTING_MODEL if targets.options.get("pretrained") else FREQUENCIES,
            baseline_metric="bits_per_byte",
        )

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return piece_statistics(outputs, rows)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        baselines = {FREQUENCIES: frequency_baseline(train, test)}
        if targets.options["pretrained"]:
            baselines[STARTING_MODEL] = score_base()
        return baselines

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return Figures(samples=read_samples(statistics))

    def comparable(self, statistics: Arrays, challenger: Arrays) -> Arrays:
        return per_token_of(challenger, statistics)

    def imported_card(self, card: ModelCard, config: CausalConfig, model_config: Mapping[str, Any]) -> ModelCard:
        return replace(card, options={"pretrained": True})

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            "textmill.tasks.causal_lm.serving:TextContinuer",
            outputs={"text": str, "continuation": str},
            example={"text": ["The start of a text"]},
            params={"temperature": 0.8, "top_k": 0, "seed": 0, "max_new_tokens": 200},
            network="textmill.tasks.torch_network:CausalNetwork",
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return str(prediction["text"])
