"""Rows with any number of labels. `label` lists their names, and `answer` is the JSON list of their sorted keys."""

import json
from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.labels import check_class_count, label_key, name_classes_of_splits, order_classes
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import value_counts
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted, listed, one_line
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.label_cells import are_flags, parse_labels
from textmill.tasks.classify.rows import FEW_ROWS, MOST_LABELS_PER_ROW, check_labels
from textmill.tasks.labelled import Source


def parse_rows(config: ClassifyConfig, sources: Mapping[str, Source], known: Targets) -> Parsed:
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
        counts[split] = Counter[str]()
        for cell, labels in lists[split].items():
            counts[split].update(dict.fromkeys(labels, cells[cell]))
        if empty := sum(rows for cell, rows in cells.items() if not cell.strip()):
            notes.append(f"An empty label cell means that no label applies: data.{split} has {counted(empty, 'row')}.")
    if separator is None and all(len(labels) == 1 for labels in lists["train"].values()):
        notes.append(
            "The labels are lists, so the data is multi-label, though every row has one. "
            "To get one class per row, save them without brackets."
        )
    names, merged = name_classes_of_splits(counts, known.labels)
    rows = {split: _with_classes(usable[split], lists[split], names, counts[split]) for split in sources}
    return Parsed(rows, sources["train"].columns, dropped, merged + notes)


def count_labels(rows: pa.Table) -> dict[str, int]:
    """Count the rows of each label."""
    return value_counts(pc.list_flatten(rows["label"]))


def choose_targets(config: ClassifyConfig, parsed: Parsed, splits: Mapping[str, pa.Table]) -> tuple[Targets, list[str]]:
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
        held = f"only {listed(labels)}" if labels else "no label"
        raise UserError(
            f"The label column {column!r} holds {held}. Multi-label "
            "data needs two or more: add rows with other labels, or name another column in data.label."
        )
    check_class_count(len(labels), column)
    if len(labels) > max(FEW_ROWS, MOST_LABELS_PER_ROW * sum(in_source.values())):
        raise UserError(
            f"Hardly any of the {len(labels):,} labels in the column {column!r} occurs twice, so they can't be "
            "learnt. Check data.label and data.label_separator."
        )
    unseen, warnings = check_labels(labels, {split: count_labels(rows) for split, rows in splits.items()}, config)
    return Targets(labels, None, unseen, {"multi_label": True}), warnings


def _labels_by_cell(source: Source, rows: pa.Table, separator: str | None) -> dict[str, list[str]]:
    """Return the labels in each distinct cell. Raise UserError, with its line, for a cell that lists none."""

    def refusal(cell: str, problem: str) -> UserError:
        row = rows["source_row"][pc.index(rows["label"], cell).as_py()].as_py()
        return UserError(
            f"{source.table.where(row)}: the label {one_line(cell, 60)} {problem}.\n"
            'List the labels that apply, as in ["billing", "delivery"], or set data.label_separator=false to read '
            "each cell as one label."
        )

    by_cell = {}
    for cell in pc.unique(rows["label"]).to_pylist():
        if (labels := parse_labels(cell, separator)) is None:
            raise refusal(cell, "is not a list of names or numbers")
        by_cell[cell] = labels
    if are_flags(by_cell.values()):
        raise refusal(next(cell for cell in by_cell if by_cell[cell]), "looks like a flag for each label")
    return by_cell


def _with_classes(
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
    cell_numbers = pc.index_in(rows["label"], pa.array(lists, pa.large_string()))
    rows = rows.drop_columns("label")
    for name, values in columns.items():
        rows = rows.append_column(name, pc.take(values, cell_numbers))
    return rows
