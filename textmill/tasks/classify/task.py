"""The classify task, as the steps see it. The data chooses the variant, which then travels in the options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from textmill.data.labels import label_key
from textmill.data.reading import Table
from textmill.evaluation.figures import Figures
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.inputs import find_sources
from textmill.tasks.classify.multi_label.cells import is_multi_label
from textmill.tasks.classify.multi_label.variant import MULTI_LABEL
from textmill.tasks.classify.single_label import SINGLE_LABEL
from textmill.tasks.classify.variant import Variant
from textmill.tasks.protocol import Answers, Metric, ModelCard, Modelling, Parsed, Serving, Targets, Task
from textmill.wording import listed, one_line

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays


class Classify(Task):
    config = ClassifyConfig
    strata = "stratum"

    def parse(self, config: ClassifyConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        sources = find_sources(config.data, tables)
        several = is_multi_label(sources["train"].cells("label"), config.data.label_separator)
        return (MULTI_LABEL if several else SINGLE_LABEL).parse(config, sources, known)

    def targets(
        self, config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        targets, warnings = _variant_of_rows(splits["train"]).targets(config, parsed, splits, known)
        if "text_pair" in parsed.columns:
            targets = replace(targets, options={**targets.options, "text_pair": True})
        return targets, warnings

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return _variant_of_rows(rows).label_counts(rows)

    def metrics(self, targets: Targets) -> Mapping[str, Metric]:
        return _variant(targets).metrics(targets)

    def possible_metrics(self) -> Mapping[str, Metric]:
        return {**SINGLE_LABEL.metrics(Targets()), **MULTI_LABEL.metrics(Targets())}

    def default_metric(self, targets: Targets) -> str:
        return _variant(targets).default_metric(targets)

    def default_gate_metric(self, targets: Targets) -> str:
        return _variant(targets).default_gate_metric(targets)

    def headline(self, targets: Targets) -> list[str]:
        return _variant(targets).headline(targets)

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
    ) -> tuple[ModelCard, list[str]]:
        return _variant(targets).calibrate(outputs, rows, card, targets, config)

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return _variant(targets).statistics(outputs, rows, card, targets)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, starting_model: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return _variant(targets).baselines(train, test, targets)

    def first_hurdle(self, targets: Targets) -> tuple[str, str]:
        return _variant(targets).first_hurdle

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        if _variant(card) is not _variant(targets):
            return f"it gives {_variant(card).description}, while the data has {_variant(targets).description}"
        if _inputs(card) != _inputs(targets):
            return f"it reads {_inputs(card)}, while the data has {_inputs(targets)}"
        if len({label_key(label) for label in card.labels} & {label_key(label) for label in targets.labels}) < 2:
            return f"its labels are {listed(card.labels)}, while the data's are {listed(targets.labels)}"
        return None

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return _variant(targets).answers(statistics, targets)

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return _variant(targets).figures(statistics, targets)

    def serving(self, card: ModelCard) -> Serving:
        example = {"text": ["Any text, of any length."]}
        if card.options.get("text_pair"):
            example["text_pair"] = ["The text that goes with it."]
        return Serving(_variant(card).serving_code, _variant(card).outputs, example)

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return f"{(MULTI_LABEL if 'labels' in prediction else SINGLE_LABEL).show(prediction)}  {one_line(text)}"

    def modelling(self) -> Modelling:
        from textmill.tasks.classify.model import ClassifyModelling

        return ClassifyModelling()


def _variant(holder: Targets | ModelCard) -> Variant:
    return MULTI_LABEL if holder.options.get("multi_label") else SINGLE_LABEL


def _variant_of_rows(rows: pa.Table) -> Variant:
    return MULTI_LABEL if pa.types.is_large_list(rows["label"].type) else SINGLE_LABEL


def _inputs(holder: Targets | ModelCard) -> str:
    return "pairs of texts" if holder.options.get("text_pair") else "single texts"


TASK = Classify()
