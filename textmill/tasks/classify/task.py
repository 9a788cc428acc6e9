"""The classify task. Its data decides whether a row has one label or any number of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from textmill.data.label_cells import is_multi_label
from textmill.data.labels import guess_positive, label_key
from textmill.data.reading import Table
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import value_counts
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.runtime.text import listed, one_line
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.classify import abstention, metrics, multi_label_metrics
from textmill.tasks.classify.baselines import multi_label_baselines, single_label_baselines
from textmill.tasks.classify.calibration import calibrate_multi_label, calibrate_single_label
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.imported import imported_card
from textmill.tasks.classify.rows import (
    count_labels,
    multi_label_targets,
    parse_multi_label,
    parse_single_label,
    single_label_targets,
)
from textmill.tasks.labelled import example_inputs, find_sources, pair_mismatch, pair_option
from textmill.tasks.task import Serving, Task


class Classify(Task):
    """One label for each row."""

    config = ClassifyConfig
    model = "textmill.tasks.classify.model:Classifier"
    is_exportable = True
    strata = "answer"
    labels_whole_rows = True
    is_correct = staticmethod(metrics.is_correct)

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
        return abstention.with_metrics(metrics.build_metrics(targets), self.is_correct)

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return abstention.mark(metrics.row_statistics(outputs, rows, card, targets), card)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return single_label_baselines(train, test, targets)

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
    ) -> tuple[ModelCard, list[str]]:
        if card.options.get("multi_label"):
            card, warnings = calibrate_multi_label(outputs, rows, card, config)
        else:
            card, warnings = calibrate_single_label(outputs, rows, card, targets, config)
        if config.select.abstain is None:
            return card, warnings
        statistics = self.statistics(outputs, rows, card, targets)
        card, more = abstention.fit(card, statistics, self.is_correct, config.select.abstain)
        return card, warnings + more

    def guess_positive(self, label_counts: Mapping[str, int]) -> str | None:
        return guess_positive(label_counts) if len(label_counts) == 2 else None

    def imported_card(self, card: ModelCard, config: ClassifyConfig, model_config: Mapping[str, Any]) -> ModelCard:
        return imported_card(card, config, model_config)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return metrics.build_answers(statistics, targets)

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return abstention.with_curve(metrics.build_figures(statistics, targets), statistics, self.is_correct)

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        names = targets.labels + targets.unseen
        return [ClassCounts.of_one_per_row("class", names, statistics["truth"], statistics["predicted"])]

    def comparable(self, statistics: Arrays, challenger: Arrays) -> Arrays:
        return abstention.answering_all(statistics) if "abstained" in challenger else statistics

    def possible_metrics(self) -> Mapping[str, Metric]:
        return {**Classify().metrics(Targets()).all, **MultiLabelClassify().metrics(Targets()).all}

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        if _describe_labels(card) != _describe_labels(targets):
            return f"it gives {_describe_labels(card)}, while the data has {_describe_labels(targets)}"
        return pair_mismatch(card, targets)

    def unrelated_labels(self, card: ModelCard, targets: Targets) -> str | None:
        if len({label_key(label) for label in card.labels} & {label_key(label) for label in targets.labels}) < 2:
            return f"its labels are {listed(card.labels)}, while the data's are {listed(targets.labels)}"
        return None

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"label": str, "score": float, "probabilities": {str: float}}
        return _serving("TextClassifier", outputs, card)

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return f"{_unsure(prediction)}{prediction['label']}  {prediction['score']:.3f}  {one_line(text)}"


class MultiLabelClassify(Classify):
    """Any number of labels for each row."""

    model = "textmill.tasks.classify.model:MultiLabelClassifier"
    strata = "stratum"
    is_correct = staticmethod(multi_label_metrics.is_exact)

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
        return abstention.with_metrics(multi_label_metrics.build_metrics(targets), self.is_correct)

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return abstention.mark(multi_label_metrics.row_statistics(outputs, rows, card, targets), card)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return multi_label_baselines(train, test, targets)

    def guess_positive(self, label_counts: Mapping[str, int]) -> None:
        return None

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return multi_label_metrics.build_answers(statistics, targets)

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return abstention.with_curve(
            multi_label_metrics.build_figures(statistics, targets), statistics, self.is_correct
        )

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        numbers = (statistics[name] - 1 for name in ("truth", "predicted", "correct"))
        return [ClassCounts.of("label", targets.labels + targets.unseen, *numbers)]

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"labels": [str], "probabilities": {str: float}}
        return _serving("MultiLabelTextClassifier", outputs, card)

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        labels = ", ".join(f"{label} {prediction['probabilities'][label]:.3f}" for label in prediction["labels"])
        return f"{_unsure(prediction)}{labels or '(none)'}  {one_line(text)}"


def _with_pair_option(targets: Targets, parsed: Parsed) -> Targets:
    """Return the targets with the option `text_pair` if the rows have a second text."""
    return replace(targets, options=targets.options | pair_option("text_pair" in parsed.columns))


def _serving(class_name: str, outputs: dict[str, Any], card: ModelCard) -> Serving:
    if abstention.ABSTAIN_BELOW in card.options:
        outputs = outputs | {"abstained": bool}
    return Serving(f"textmill.tasks.classify.serving:{class_name}", outputs, example_inputs(card), params={"top_k": 0})


def _unsure(prediction: Mapping[str, Any]) -> str:
    return "(abstained) " if prediction.get("abstained") else ""


def _describe_labels(holder: Targets | ModelCard) -> str:
    return "any number of labels per row" if holder.options.get("multi_label") else "one label per row"
