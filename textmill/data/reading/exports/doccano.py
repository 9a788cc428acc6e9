"""doccano: the CSV, JSON, JSON Lines and fastText of its text projects. A row without a label is still to do."""

import re

import pyarrow.compute as pc

from textmill.data.reading.exports.adapter import Adapter, Labels, Row, Skipped, decoded, distinct_values, holds
from textmill.data.reading.table import ReadOptions, Table

_COMMENT_TAG = " __comment__"
# Of "C##Java", the first # is part of a label. So is that of "C# bug" and of "Priority #1".
_BETWEEN_LABELS = re.compile(r"(?<=\S)#(?=[^#\s])")


class Doccano(Adapter):
    """Reads the labels in `label` or `cats`, and the spans in `label` or `entities`."""

    tool = "doccano"

    def __init__(self, table: Table, options: ReadOptions) -> None:
        super().__init__(table, options)
        names = table.cells.column_names
        self._labels = None
        self._spans = "entities" if "entities" in names else None
        if "cats" in names:
            self._labels = "cats"
        elif any(map(_is_span_list, distinct_values(table, "label"))):
            self._spans = "label"
        elif "label" in names:
            self._labels = "label"
        for key, column in (("label", self._labels), ("target", self._labels), ("slots", self._spans)):
            if column:
                self.offer(key, column)
        self._is_fasttext = _is_fasttext(table)
        self._splits_labels = options.splits_labels and not self._is_fasttext

    @staticmethod
    def recognises(table: Table) -> bool:
        names = set(table.cells.column_names)
        if "text" not in names:
            return False
        if _is_fasttext(table):
            return bool(pc.any(pc.match_substring(table.cells["text"], _COMMENT_TAG)).as_py())
        if "entities" in names:
            return holds(table, "cats", list) or holds(table, "relations", list)
        if names >= {"id", "label", "Comments"}:
            return True
        return holds(table, "label", list) and any(map(_is_span_list, distinct_values(table, "label")))

    def plain_rows(self, record: Row) -> list[Row] | Skipped:
        row = dict(record)
        if self._is_fasttext and record["text"]:
            row["text"] = record["text"].partition(_COMMENT_TAG)[0]
        if self._labels:
            labels = decoded(record[self._labels])
            if not labels:
                return Skipped.UNLABELLED
            if isinstance(labels, list):
                row[self._labels] = Labels(labels)
            elif self._splits_labels:
                row[self._labels] = Labels(_BETWEEN_LABELS.split(record[self._labels]))
        if self._spans:
            row[self._spans] = [_plain_span(span) for span in decoded(record[self._spans]) or []]
        return [row]


def _is_fasttext(table: Table) -> bool:
    return all(description.startswith("fastText") for description in table.formats)


def _is_span_list(value: object) -> bool:
    """Return whether a value is such as `[[0, 5, "city"]]`."""
    if not (isinstance(value, list) and value and isinstance(value[0], list)):
        return False
    return [type(item) for item in value[0]] == [int, int, str]


def _plain_span(span: Row | list[object]) -> Row | list[object]:
    if isinstance(span, dict) and "start_offset" in span:
        return [span["start_offset"], span["end_offset"], span["label"]]
    return span
