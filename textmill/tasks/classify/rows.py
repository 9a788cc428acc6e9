"""Labelled rows: which are usable, which classes they have, and whether those can be learnt.

With multi-label data, a row's `label` lists their names, and its `answer` is the JSON list of their sorted keys.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data import spill
from textmill.data.label_cells import are_flags, check_not_nested, find_joined_labels, parse_labels
from textmill.data.labels import (
    LabelMap,
    check_class_count,
    guess_positive,
    label_key,
    name_classes_of_splits,
    order_classes,
)
from textmill.data.reading.exports.adapter import yes_or_no
from textmill.data.spec import Parsed, Targets, key_of_source
from textmill.data.splits import value_counts, with_columns
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import listed_cells, unless_hidden
from textmill.runtime.text import counted, listed, one_line
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.labelled import Source
from textmill.tasks.weights import named_weights, unknown_weight_warnings

# In more than a few rows, a column where nearly every label is new holds something else, such as ids.
_FEW_ROWS = 20
_MOST_LABELS_PER_ROW = 0.9
_MOST_STRAY_SHARE = 0.01
_NESTED_CURE = (
    "Save a name or a list of names in each cell, or name another column in data.label. "
    "To make a class of each cell all the same, set data.label_separator=false."
)


# One label for each row


def parse_single_label(config: ClassifyConfig, sources: Mapping[str, Source], known: Targets) -> Parsed:
    """Return the usable rows of each source, with each label under the name of its class."""
    usable = {}
    dropped = {}
    for split, source in sources.items():
        if config.data.label_separator is not False:
            check_not_nested(source.cells("label"), source.columns["label"], source.table.where, _NESTED_CURE)
        usable[split], dropped[split] = source.usable()
    counts = {split: value_counts(rows["label"]) for split, rows in usable.items()}
    names, notes = name_classes_of_splits(counts, known.labels, config.data.label_map)
    if config.data.label_separator is None and (found := find_joined_labels(counts["train"])):
        separator, joined = found
        notes.append(
            f"Labels such as {listed_cells(joined[:2])} join other labels, and each counts as a class of its own. "
            f"If a row can have several labels, add --set 'data.label_separator=\"{separator}\"'."
        )
    rows = {split: _with_classes(table, names) for split, table in usable.items()}
    # An export that asks whether one label applies has the classes `spam` and `not spam`.
    is_export = bool(sources["train"].table.candidates)
    asked = [label for label in counts["train"] if is_export and yes_or_no(label, False) in counts["train"]]
    return Parsed(rows, sources["train"].columns, dropped, notes, positive=names[asked[0]] if asked else None)


def single_label_targets(
    config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
) -> tuple[Targets, list[str]]:
    """Return the classes to learn and the positive one, and warnings. Raise UserError if they can't be learnt."""
    in_source = value_counts(parsed.rows["train"]["label"])
    _require_classes(order_classes(in_source), parsed)
    counts = {split: value_counts(rows["label"]) for split, rows in splits.items()}
    in_source = _nameable(in_source, counts["train"], config)
    labels = order_classes(in_source)
    unseen, warnings = _check_labels(labels, counts, config)
    positive = _choose_positive(config, in_source, known, parsed.positive)
    if config.select.threshold is not None and (positive is None or positive not in counts["validation"]):
        raise UserError(
            f"select.threshold needs a positive class that validation has rows of, and the data's classes are "
            f"{listed_cells(labels)}. Name one in data.positive, or leave the threshold out."
        )
    return Targets(labels, positive, unseen), warnings


def _nameable(in_source: dict[str, int], in_train: Mapping[str, int], config: ClassifyConfig) -> dict[str, int]:
    """Return the counts of the labels that the model gets, and that therefore reach MLflow.

    Without report.examples, a label whose rows are all held out is none of them: it may be a text in the wrong column.
    """
    if config.report.examples or len(in_train) < 2:
        return in_source
    return {label: rows for label, rows in in_source.items() if label in in_train}


def _check_labels(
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


def _with_classes(rows: pa.Table, names: Mapping[str, str]) -> pa.Table:
    """Return the rows with `label` and `answer`. `names` has the class of each spelling."""
    keys = pa.array(map(label_key, names.values()), pa.large_string())
    classes = {"label": pa.array(names.values(), pa.large_string()), "answer": keys}
    return _with_columns_by_cell(rows, names, pa.table(classes))


def _with_columns_by_cell(rows: pa.Table, cells: Iterable[str], columns: pa.Table) -> pa.Table:
    """Return the rows with the columns that go with their label cell. `columns` has a row for each of `cells`."""
    distinct = pa.array(cells, pa.large_string())
    return with_columns(rows, spill.map_blocks(lambda block: columns.take(pc.index_in(block, distinct)), rows["label"]))


def _require_classes(labels: list[str], parsed: Parsed) -> None:
    """Raise UserError if the label column has too few or too many values to be classes."""
    column = parsed.columns["label"]
    rows = len(parsed.rows["train"])
    if len(labels) < 2:
        raise UserError(
            f"The label column {column!r} holds only one class, {listed_cells(labels)}. A classifier needs "
            "two or more: add rows of another class, or name another column in data.label."
        )
    check_class_count(len(labels), column)
    if rows > _FEW_ROWS and len(labels) > _MOST_LABELS_PER_ROW * rows:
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
            f"Most {split} rows have labels that data.train doesn't have: {listed_cells(unseen)}, where "
            f"training has {listed_cells(labels)}. Spell the labels alike in both."
        )
    if len(labels) - len(missing) < 2:
        limit = "max_train_rows" if split == "train" else "max_eval_rows"
        cures = ["add more rows of each class"]
        if getattr(config.data, limit):
            cures.append(f"raise data.{limit}")
        if split != "train":
            cures.append(f"give a data.{split} with all classes")
        raise UserError(
            f"The {split} split has no row of {listed_cells(missing)}, so its scores would mean nothing.\n"
            f"To mend it, {', or '.join(cures)}."
        )
    warnings = []
    if missing:
        effect = "the model can't learn it" if split == "train" else "its scores there say nothing about it"
        warnings.append(f"The {split} split has no row of {listed(missing)}: {effect}.")
    if unseen:
        warnings.append(f"Only the {split} split has {listed_cells(unseen)}: those rows count as mistakes.")
    return warnings


def _choose_positive(
    config: ClassifyConfig, counts: Mapping[str, int], known: Targets, asked: str | None
) -> str | None:
    """Return the positive class, if any: the config's, the champion's, or of two the one `asked` about or a guess."""
    by_key = {label_key(label): label for label in counts}
    if config.data.positive is not None:
        wanted = LabelMap(config.data.label_map)(config.data.positive)
        if label_key(wanted) not in by_key:
            raise UserError(
                f"data.positive is {wanted!r}, which is not a label in the data. "
                f"Choose one of {listed_cells(order_classes(counts))}."
            )
        return by_key[label_key(wanted)]
    # A few mistyped labels must not turn a binary job into another one, with other metrics.
    strays = sum(sorted(counts.values())[:-2])
    is_nearly_binary = strays < _MOST_STRAY_SHARE * sum(counts.values())
    if known.positive is not None and label_key(known.positive) in by_key and is_nearly_binary:
        return by_key[label_key(known.positive)]
    return (asked or guess_positive(counts)) if len(counts) == 2 else None


# Any number of labels for each row


def parse_multi_label(config: ClassifyConfig, sources: Mapping[str, Source], known: Targets) -> Parsed:
    """Return the usable rows of each source, with each label under the name of its class."""
    separator = config.data.label_separator or None
    usable = {}
    dropped = {}
    lists = {}
    counts = {}
    notes = []
    for split, source in sources.items():
        # Joined labels have no other way than an empty cell to say that none applies.
        usable[split], dropped[split] = source.usable(needs_label=separator is None)
        cells = value_counts(usable[split]["label"])
        lists[split] = _labels_by_cell(source, usable[split], separator)
        check_not_nested(source.cells("label"), source.columns["label"], source.table.where, _NESTED_CURE)
        counts[split] = Counter[str]()
        for cell, labels in lists[split].items():
            counts[split].update(dict.fromkeys(labels, cells[cell]))
        if empty := sum(rows for cell, rows in cells.items() if not cell.strip()):
            notes.append(
                f"An empty label cell means that no label applies: {key_of_source(split)} has {counted(empty, 'row')}."
            )
    if separator is None and all(len(labels) == 1 for labels in lists["train"].values()):
        notes.append(
            "The labels are lists, so the data is multi-label, though every row has one. "
            "To get one class per row, save them without brackets."
        )
    names, merged = name_classes_of_splits(counts, known.labels, config.data.label_map)
    rows = {split: _with_label_lists(usable[split], lists[split], names, counts[split]) for split in sources}
    return Parsed(rows, sources["train"].columns, dropped, merged + notes)


def count_labels(rows: pa.Table) -> dict[str, int]:
    """Count the rows of each label."""
    return value_counts(rows["label"])


def multi_label_targets(
    config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table]
) -> tuple[Targets, list[str]]:
    """Return the labels to learn, and warnings. Raise UserError if they can't be learnt."""
    if config.data.positive is not None:
        raise UserError(
            "data.positive names one class, but the data is multi-label, where every label has scores of its own. "
            "Leave data.positive out."
        )
    in_source = count_labels(parsed.rows["train"])
    column = parsed.columns["label"]
    labels = order_classes(in_source)
    if len(labels) < 2:
        held = f"only {listed_cells(labels)}" if labels else "no label"
        raise UserError(
            f"The label column {column!r} holds {held}. Multi-label "
            "data needs two or more: add rows with other labels, or name another column in data.label."
        )
    check_class_count(len(labels), column)
    if len(labels) > max(_FEW_ROWS, _MOST_LABELS_PER_ROW * sum(in_source.values())):
        raise UserError(
            f"Hardly any of the {len(labels):,} labels in the column {column!r} occurs twice, so they can't be "
            "learnt. Check data.label and data.label_separator."
        )
    counts = {split: count_labels(rows) for split, rows in splits.items()}
    labels = order_classes(_nameable(in_source, counts["train"], config))
    unseen, warnings = _check_labels(labels, counts, config)
    return Targets(labels, None, unseen, {"multi_label": True}), warnings


def _labels_by_cell(source: Source, rows: pa.Table, separator: str | None) -> dict[str, list[str]]:
    """Return the labels in each distinct cell. Raise UserError, with its line, for a cell that lists none."""

    def refusal(cell: str, problem: str) -> UserError:
        row = rows["source_row"][pc.index(rows["label"], cell).as_py()].as_py()
        return UserError(
            f"{source.table.where(row)}: the label {unless_hidden(one_line(cell, 60))} {problem}.\n"
            'List the labels that apply, as in ["billing", "delivery"], or set data.label_separator=false to read '
            "each cell as one label."
        )

    by_cell = {}
    for cell in value_counts(rows["label"]):
        if (labels := parse_labels(cell, separator)) is None:
            raise refusal(cell, "is not a list of names or numbers")
        by_cell[cell] = labels
    if are_flags(by_cell.values()):
        raise refusal(next(cell for cell in by_cell if by_cell[cell]), "looks like a flag for each label")
    return by_cell


def _with_label_lists(
    rows: pa.Table, lists: Mapping[str, list[str]], names: Mapping[str, str], counts: Mapping[str, int]
) -> pa.Table:
    """Return the rows with `label`, `answer` and `stratum`.

    `lists` has the labels of each cell, `names` the class of each spelling, and `counts` its rows.
    """
    keys = {name: label_key(name) for name in names.values()}
    sizes = Counter[str]()
    for spelling, count in counts.items():
        sizes[keys[names[spelling]]] += count
    classes = [sorted({names[spelling] for spelling in labels}, key=keys.__getitem__) for labels in lists.values()]
    answers = [[keys[name] for name in row_classes] for row_classes in classes]
    columns = {
        "label": pa.array(classes, pa.large_list(pa.large_string())),
        "answer": pa.array([json.dumps(answer, ensure_ascii=False) for answer in answers], pa.large_string()),
        # A sample keeps a row of every stratum. Were those the combinations, rare ones would crowd it.
        "stratum": pa.array([min(answer, key=sizes.__getitem__, default="") for answer in answers], pa.large_string()),
    }
    return _with_columns_by_cell(rows, lists, pa.table(columns))
