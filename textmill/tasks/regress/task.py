"""The regress task: its config, rows, metrics and baselines.

A row's statistics are its `true` and `predicted` value, in the user's units, and the order of each among all rows.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.config.schema import Column, Config, Select
from textmill.data import spill
from textmill.data.columns import choose_numbers
from textmill.data.extras import extra_columns
from textmill.data.numbers import parse_numbers
from textmill.data.reading import Table
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import iter_values, sample, with_columns
from textmill.evaluation.figures import Figures, Scatter
from textmill.evaluation.metrics import Arrays, Metric, MetricSet, mean_of
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import listed_cells
from textmill.runtime.text import one_line
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.labelled import LabelledData, Source, example_inputs, find_sources, pair_mismatch, pair_option
from textmill.tasks.task import Serving, Task
from textmill.tasks.tf_idf import TF_IDF, tf_idf_vectorizer

MEAN = "mean baseline"
_FEW_ROWS = 20
# They keep the baseline to seconds on any data.
_MOST_ROWS = 50_000
_MOST_FEATURES = 100_000
_MOST_POINTS = 2000


class RegressData(LabelledData):
    """The `data` keys of regress."""

    label: Column | None = None
    """The column of numbers to predict. Guessed when there is one clear answer."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which decides what `1,250` is. Default: the one that the column's other cells show."""


class RegressSelect(Select):
    """The `select` keys of regress."""

    metric: str | None = None
    """The validation metric that picks the checkpoint. Default: `rmse`."""


class RegressConfig(Config):
    """The whole config of regress."""

    data: RegressData
    select: RegressSelect = RegressSelect()


class Regress(Task):
    """Gives a number for a text, or for a pair. The model learns it less the `mean` of training, over its `scale`."""

    config = RegressConfig
    model = "textmill.tasks.regress.model:Regressor"
    is_exportable = True
    is_right_or_wrong = False

    def parse(self, config: RegressConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        data = config.data
        if data.label is None:
            label = choose_numbers(tables["train"], extra_columns(tables["train"], data))
            data = data.model_copy(update={"label": label})
        sources = find_sources(data, tables)
        rows = {}
        dropped = {}
        notes = []
        for split, source in sources.items():
            rows[split], dropped[split], own_notes = _rows_with_numbers(source, data.decimal)
            notes += own_notes
        return Parsed(rows, sources["train"].columns, dropped, notes)

    def targets(
        self, config: RegressConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        values = _values(splits["train"])
        if not len(values) or not np.ptp(values):
            raise UserError(
                f"All training rows have the same number in the column {parsed.columns['label']!r}, so there is "
                "nothing to learn. Add rows with others, or name another column in data.label."
            )
        options = {"mean": float(values.mean()), "scale": float(values.std())}
        return Targets(options=options | pair_option("text_pair" in parsed.columns)), []

    def metrics(self, targets: Targets) -> MetricSet:
        def varies(rows: pa.Table) -> bool:
            return len(np.unique(_values(rows))) > 1

        variance = targets.options.get("scale", 1) ** 2
        metrics = {
            "rmse": Metric(lambda *sample: math.sqrt(mean_of("squared_error", *sample)), higher_is_better=False),
            "mae": Metric(lambda *sample: mean_of("error", *sample), higher_is_better=False),
            "pearson": Metric(_pearson, is_defined_on=varies, can_mix=False),
            "spearman": Metric(_spearman, is_defined_on=varies, can_mix=False),
            "loss": Metric(lambda *sample: mean_of("squared_error", *sample) / variance, higher_is_better=False),
        }
        headline = ["rmse", "mae", "pearson", "spearman"]
        return MetricSet(metrics, select="rmse", gate="rmse", headline=headline, baseline=MEAN, baseline_metric="rmse")

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        scaled = outputs["logits"][:, 0].astype(np.float64)
        return _compare(scaled * card.options["scale"] + card.options["mean"], rows)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return {
            MEAN: _compare(np.full(len(test), _values(train).mean()), test),
            TF_IDF: _compare(_ridge_regression(sample(train, _MOST_ROWS, None), test), test),
        }

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        return pair_mismatch(card, targets)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        given = np.array([float(f"{value:.6g}") for value in statistics["predicted"]])
        return Answers(statistics["true"], given, correct=None, errors=statistics["error"])

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        # The rows are in the order of their hashes, so the first are a fair sample.
        true, predicted = (statistics[name][:_MOST_POINTS].tolist() for name in ("true", "predicted"))
        return Figures(scatter=Scatter(true, predicted))

    def folded(self, card: ModelCard) -> tuple[float, float, ModelCard]:
        plain = replace(card, options=card.options | {"mean": 0.0, "scale": 1.0})
        return card.options["scale"], card.options["mean"], plain

    def imported_card(self, card: ModelCard, config: RegressConfig, model_config: Mapping[str, Any]) -> ModelCard:
        if len(model_config["id2label"]) != 1:
            raise UserError("The model gives several scores, so it is a classifier. Import it with task=classify.")
        return replace(card, options={"mean": 0.0, "scale": 1.0} | pair_option(config.data.text_pair is not None))

    def serving(self, card: ModelCard) -> Serving:
        return Serving("textmill.tasks.regress.serving:TextScorer", {"value": float}, example_inputs(card))

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return f"{prediction['value']:.6g}  {one_line(text)}"


def _rows_with_numbers(source: Source, decimal: str | None) -> tuple[pa.Table, dict[str, list[int]], list[str]]:
    """Return the rows that have their texts and a number, the numbers of the others by reason, and notes."""
    rows, dropped = source.usable()
    source_rows = rows["source_row"].to_numpy()
    values, notes = parse_numbers(rows["label"], decimal, lambda row: source.table.where(source_rows[row]))
    is_number = ~np.isnan(values)
    if not is_number.all():
        dropped["no_number"] = source_rows[~is_number].tolist()
        cells = dict.fromkeys(one_line(cell, 30) for cell in iter_values(spill.select(rows, ~is_number)["label"]))
        notes.append(f"In the column {source.columns['label']!r}, these are no numbers: {listed_cells(cells)}.")
    if (outlier := _outlier(values)) is not None:
        notes.append(
            f"The number at {source.table.where(source_rows[outlier])} is so far from the others that it makes up most "
            "of their variance. Remove it if it is a total or a typo, or train on logarithms."
        )
    answers = spill.map_blocks(_spelled, pa.chunked_array([values]))
    return spill.select(with_columns(rows.drop_columns("label"), answers), is_number), dropped, notes


def _spelled(values: pa.ChunkedArray) -> pa.Table:
    return pa.table({"answer": pa.array(map(repr, values.to_pylist()), pa.large_string())})


def _outlier(values: NDArray[Any]) -> int | None:
    """Return the row whose value makes up over half of the variance, if there is one among more than a few."""
    if np.isfinite(values).sum() <= _FEW_ROWS:
        return None
    squares = np.nan_to_num(np.square(values - np.nanmean(values)))
    return int(squares.argmax()) if squares.max() > squares.sum() / 2 else None


def _values(rows: pa.Table) -> NDArray[Any]:
    return spill.per_row(lambda block: block.cast(pa.float64()), rows["answer"])


def _compare(predicted: NDArray[Any], rows: pa.Table) -> Arrays:
    true = _values(rows)
    return {
        "true": true,
        "predicted": predicted,
        "error": np.abs(predicted - true),
        "squared_error": np.square(predicted - true),
        "true_order": np.unique(true, return_inverse=True)[1],
        "predicted_order": np.unique(predicted, return_inverse=True)[1],
    }


def _pearson(statistics: Arrays, counts: NDArray[Any]) -> float:
    return _correlation(statistics["true"], statistics["predicted"], counts)


def _spearman(statistics: Arrays, counts: NDArray[Any]) -> float:
    def ranks(order: NDArray[Any]) -> NDArray[Any]:
        """Return each row's rank in this resample. Ties get the mean of theirs."""
        ties = np.bincount(order, counts)
        return np.asarray((ties.cumsum() - ties / 2)[order])

    return _correlation(ranks(statistics["true_order"]), ranks(statistics["predicted_order"]), counts)


def _correlation(true: NDArray[Any], predicted: NDArray[Any], counts: NDArray[Any]) -> float:
    """Return Pearson's correlation. It is undefined if the truth never varies, and 0 if only the answer doesn't."""
    if not np.ptp(true[counts > 0]):
        return math.nan
    if not np.ptp(predicted[counts > 0]):
        return 0.0
    covariance = np.cov(true, predicted, aweights=counts, ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal()).prod())


def _ridge_regression(train: pa.Table, test: pa.Table) -> NDArray[Any]:
    """Return the test values of a ridge regression on TF-IDF features: of a pair, also what its texts share."""
    from scipy.sparse import hstack  # both are slow to import
    from sklearn.linear_model import Ridge

    columns = [name for name in ("text", "text_pair") if name in train.column_names]
    vectorizer = tf_idf_vectorizer(_MOST_FEATURES).fit(text for name in columns for text in train[name].to_pylist())

    def features(rows: pa.Table) -> Any:
        parts = [vectorizer.transform(rows[name].to_pylist()) for name in columns]
        if len(parts) == 2:
            shared = parts[0].multiply(parts[1])
            parts += [shared, shared.sum(axis=1)]
        return hstack(parts, format="csr")

    return np.asarray(Ridge().fit(features(train), _values(train)).predict(features(test)))
