"""The classify task. Its data decides whether a row has one label or any number of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from textmill.data.label_cells import is_multi_label
from textmill.data.labels import label_key
from textmill.data.reading import Table
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import value_counts
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.runtime.text import listed, one_line
from textmill.tasks.card import ModelCard
from textmill.tasks.classify import metrics, multi_label_metrics
from textmill.tasks.classify.baselines import multi_label_baselines, single_label_baselines
from textmill.tasks.classify.calibration import calibrate_multi_label, calibrate_single_label
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.rows import (
    count_labels,
    multi_label_targets,
    parse_multi_label,
    parse_single_label,
    single_label_targets,
)
from textmill.tasks.labelled import find_sources
from textmill.tasks.task import Answers, Serving, Task


class Classify(Task):
    """One label for each row."""

    config = ClassifyConfig
    model = "textmill.tasks.classify.model:Classifier"
    strata = "stratum"

    def variant_for_tables(self, config: ClassifyConfig, tables: Mapping[str, Table], known: Targets) -> Task:
        sources = find_sources(config.data, tables)
        separator = config.data.label_separator
        deciding = [sources["train"]]
        # In an export, a week or a split in which every row has one label looks like data with one label per row.
        if tables["train"].candidates:
            if known.options.get("multi_label") and separator is None:
                return MultiLabelClassify()
            deciding = list(sources.values())
        has_several = any(is_multi_label(source.cells("label"), separator) for source in deciding)
        return MultiLabelClassify() if has_several else Classify()

    def variant_for_options(self, options: Mapping[str, Any]) -> Task:
        return MultiLabelClassify() if options.get("multi_label") else Classify()

    def parse(self, config: ClassifyConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_single_label(config, find_sources(config.data, tables), known)

    def targets(
        self, config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        targets, warnings = single_label_targets(config, parsed, splits, known)
        return _with_pair_option(targets, parsed), warnings

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return value_counts(rows["label"])

    def metrics(self, targets: Targets) -> MetricSet:
        return metrics.build_metrics(targets)

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return metrics.row_statistics(outputs, rows, card, targets)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return single_label_baselines(train, test, targets)

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
    ) -> tuple[ModelCard, list[str]]:
        return calibrate_single_label(outputs, rows, card, targets, config)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return metrics.build_answers(statistics, targets)

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return metrics.build_figures(statistics, targets)

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        names = targets.labels + targets.unseen
        return [ClassCounts.of_one_per_row("class", names, statistics["truth"], statistics["predicted"])]

    def possible_metrics(self) -> Mapping[str, Metric]:
        return {**Classify().metrics(Targets()).all, **MultiLabelClassify().metrics(Targets()).all}

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        if _describe_labels(card) != _describe_labels(targets):
            return f"it gives {_describe_labels(card)}, while the data has {_describe_labels(targets)}"
        if _describe_inputs(card) != _describe_inputs(targets):
            return f"it reads {_describe_inputs(card)}, while the data has {_describe_inputs(targets)}"
        return None

    def unrelated_labels(self, card: ModelCard, targets: Targets) -> str | None:
        if len({label_key(label) for label in card.labels} & {label_key(label) for label in targets.labels}) < 2:
            return f"its labels are {listed(card.labels)}, while the data's are {listed(targets.labels)}"
        return None

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"label": str, "score": float, "probabilities": {str: float}}
        return Serving("textmill.tasks.classify.serving:TextClassifier", outputs, _input_example(card))

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return f"{prediction['label']}  {prediction['score']:.3f}  {one_line(text)}"


class MultiLabelClassify(Classify):
    """Any number of labels for each row."""

    model = "textmill.tasks.classify.model:MultiLabelClassifier"

    def parse(self, config: ClassifyConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_multi_label(config, find_sources(config.data, tables), known)

    def targets(
        self, config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        targets, warnings = multi_label_targets(config, parsed, splits)
        return _with_pair_option(targets, parsed), warnings

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return count_labels(rows)

    def metrics(self, targets: Targets) -> MetricSet:
        return multi_label_metrics.build_metrics(targets)

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return multi_label_metrics.row_statistics(outputs, rows, card, targets)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return multi_label_baselines(train, test, targets)

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
    ) -> tuple[ModelCard, list[str]]:
        return calibrate_multi_label(outputs, rows, card, config)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return multi_label_metrics.build_answers(statistics, targets)

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return multi_label_metrics.build_figures(statistics, targets)

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        numbers = (statistics[name] - 1 for name in ("truth", "predicted", "correct"))
        return [ClassCounts.of("label", targets.labels + targets.unseen, *numbers)]

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"labels": [str], "probabilities": {str: float}}
        return Serving("textmill.tasks.classify.serving:MultiLabelTextClassifier", outputs, _input_example(card))

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        labels = ", ".join(f"{label} {prediction['probabilities'][label]:.3f}" for label in prediction["labels"])
        return f"{labels or '(none)'}  {one_line(text)}"


def _with_pair_option(targets: Targets, parsed: Parsed) -> Targets:
    """Return the targets with the option `text_pair` if the rows have a second text."""
    if "text_pair" not in parsed.columns:
        return targets
    return replace(targets, options={**targets.options, "text_pair": True})


def _input_example(card: ModelCard) -> dict[str, list[str]]:
    example = {"text": ["Any text, of any length."]}
    if card.options.get("text_pair"):
        example["text_pair"] = ["The text that goes with it."]
    return example


def _describe_labels(holder: Targets | ModelCard) -> str:
    return "any number of labels per row" if holder.options.get("multi_label") else "one label per row"


def _describe_inputs(holder: Targets | ModelCard) -> str:
    return "pairs of texts" if holder.options.get("text_pair") else "single texts"
