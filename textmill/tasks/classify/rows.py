"""Rows with one label: which are usable, which classes they have, and whether those can be learnt."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.labels import check_class_count, guess_positive, label_key, name_classes_of_splits, order_classes
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import value_counts
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.label_cells import split_joined
from textmill.tasks.labelled import Source
from textmill.tasks.weights import named_weights, unknown_weight_warnings

# In more than a few rows, a column where nearly every label is new holds something else, such as ids.
FEW_ROWS = 20
MOST_LABELS_PER_ROW = 0.9
_MOST_STRAY_SHARE = 0.01


def parse_rows(config: ClassifyConfig, sources: Mapping[str, Source], known: Targets) -> Parsed:
    """Return the usable rows of each source, with each label under the name of its class."""
    usable = {}
    dropped = {}
    for split, source in sources.items():
        usable[split], dropped[split] = source.usable()
    counts = {split: value_counts(rows["label"]) for split, rows in usable.items()}
    names, notes = name_classes_of_splits(counts, known.labels)
    if config.data.label_separator is None:
        notes += _separator_hint(counts["train"])
    rows = {split: _with_classes(table, names) for split, table in usable.items()}
    return Parsed(rows, sources["train"].columns, dropped, notes)


def choose_targets(
    config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
) -> tuple[Targets, list[str]]:
    """Return the classes to learn and the positive one, and warnings. Raise UserError if they can't be learnt."""
    in_source = value_counts(parsed.rows["train"]["label"])
    labels = order_classes(in_source)
    _require_classes(labels, parsed)
    counts = {split: value_counts(rows["label"]) for split, rows in splits.items()}
    unseen, warnings = check_labels(labels, counts, config)
    positive = _choose_positive(config, in_source, known)
    if config.select.threshold is not None and (positive is None or positive not in counts["validation"]):
        raise UserError(
            f"select.threshold needs a positive class that validation has rows of, and the data's classes are "
            f"{listed(labels)}. Name one in data.positive, or leave the threshold out."
        )
    return Targets(labels, positive, unseen), warnings


def check_labels(
    labels: list[str], counts: Mapping[str, Mapping[str, int]], config: ClassifyConfig
) -> tuple[list[str], list[str]]:
    """Return the labels that only validation or test have, and warnings.

    Raise UserError if a split's labels, or their weights, rule out training. `counts` has the rows of each split and
    label.
    """
    unseen = order_classes({label for split_counts in counts.values() for label in split_counts} - set(labels))
    warnings = [warning for split in counts for warning in _check_split(split, counts[split], labels, config)]
    warnings += unknown_weight_warnings(config, "label_weights", labels)
    for weights in named_weights(config, "label_weights"):
        at_zero = {label_key(name) for name, weight in weights.items() if not weight}
        if at_zero >= set(map(label_key, labels)):
            raise UserError("train.label_weights is 0 for every label, so nothing would be learnt. Raise one.")
    return unseen, warnings


def _separator_hint(counts: Mapping[str, int]) -> list[str]:
    """Return a note if the labels look like several that are joined by a separator."""
    for separator in ",;|":
        parts_of = {label: [part for part in split_joined(label, separator) if part] for label in sorted(counts)}
        alone = {parts[0] for parts in parts_of.values() if len(parts) == 1}
        compound = [label for label, parts in parts_of.items() if len(parts) > 1]
        joined = [label for label in compound if alone.intersection(parts_of[label])]
        if 2 * len(joined) > len(compound):
            return [
                f"Labels such as {listed(joined[:2])} join other labels, and each counts as a class of its own. "
                f"If a row can have several labels, add --set 'data.label_separator=\"{separator}\"'."
            ]
    return []


def _with_classes(rows: pa.Table, names: Mapping[str, str]) -> pa.Table:
    """Return the rows with `label`, `answer` and `stratum`. `names` has the class of each spelling."""
    spelling_numbers = pc.index_in(rows["label"], pa.array(names, pa.large_string()))

    def column(values: Iterable[str]) -> pa.ChunkedArray:
        return pc.take(pa.array(values, pa.large_string()), spelling_numbers)

    keys = column(map(label_key, names))
    named = rows.drop_columns("label").append_column("label", column(names.values()))
    return named.append_column("answer", keys).append_column("stratum", keys)


def _require_classes(labels: list[str], parsed: Parsed) -> None:
    """Raise UserError if the label column has too few or too many values to be classes."""
    column = parsed.columns["label"]
    rows = len(parsed.rows["train"])
    if len(labels) < 2:
        raise UserError(
            f"The label column {column!r} holds only one class, {listed(labels)}. A classifier needs "
            "two or more: add rows of another class, or name another column in data.label."
        )
    check_class_count(len(labels), column)
    if rows > FEW_ROWS and len(labels) > MOST_LABELS_PER_ROW * rows:
        raise UserError(
            f"The label column {column!r} has {len(labels):,} different values in {rows:,} rows, too many "
            f"to be classes. Name the column of classes in data.label."
        )


def _check_split(split: str, counts: Mapping[str, int], labels: list[str], config: ClassifyConfig) -> list[str]:
    """Return warnings of labels that a split lacks or has alone. Raise UserError if its scores would mean nothing."""
    missing = [label for label in labels if label not in counts]
    unseen = order_classes(set(counts) - set(labels))
    if sum(counts[label] for label in unseen) > sum(counts.values()) / 2:
        raise UserError(
            f"Most {split} rows have labels that data.train doesn't have: {listed(unseen)}, where "
            f"training has {listed(labels)}. Spell the labels alike in both."
        )
    if len(labels) - len(missing) < 2:
        limit = "max_train_rows" if split == "train" else "max_eval_rows"
        cures = ["add more rows of each class"]
        if getattr(config.data, limit):
            cures.append(f"raise data.{limit}")
        if split != "train":
            cures.append(f"give a data.{split} with all classes")
        raise UserError(
            f"The {split} split has no row of {listed(missing)}, so its scores would mean nothing.\n"
            f"To mend it, {', or '.join(cures)}."
        )
    warnings = []
    if missing:
        effect = "the model can't learn it" if split == "train" else "its scores there say nothing about it"
        warnings.append(f"The {split} split has no row of {listed(missing)}: {effect}.")
    if unseen:
        warnings.append(f"Only the {split} split has {listed(unseen)}: those rows count as mistakes.")
    return warnings


def _choose_positive(config: ClassifyConfig, counts: Mapping[str, int], known: Targets) -> str | None:
    """Return the positive class: the config's, or the champion's, or a guess between two. None if there is none."""
    by_key = {label_key(label): label for label in counts}
    if (wanted := config.data.positive) is not None:
        if label_key(wanted) not in by_key:
            raise UserError(
                f"data.positive is {wanted!r}, which is not a label in the data. "
                f"Choose one of {listed(order_classes(counts))}."
            )
        return by_key[label_key(wanted)]
    # A few mistyped labels must not turn a binary job into another one, with other metrics.
    strays = sum(sorted(counts.values())[:-2])
    is_nearly_binary = strays < _MOST_STRAY_SHARE * sum(counts.values())
    if known.positive is not None and label_key(known.positive) in by_key and is_nearly_binary:
        return by_key[label_key(known.positive)]
    return guess_positive(counts) if len(counts) == 2 else None
