"""Label Studio: JSON, the files of a target storage, and the flat JSON-MIN, CSV and TSV.

Each annotation gives a row, with a column for each control of the labelling form. Predictions are never labels.
"""

from collections import defaultdict
from typing import Any

from textmill.data.reading.exports.adapter import Adapter, Labels, Row, Skipped, decoded
from textmill.data.reading.table import ReadOptions, Table

TOOL = "Label Studio"

_ANNOTATIONS = "label_studio_annotations"
_BOOKKEEPING = frozenset(
    {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement", "history", _ANNOTATIONS}
)


def unnest(task: Any) -> list[Row] | None:
    """Return a row with a task's data and its annotations, or None if this is no task."""
    if not isinstance(task, dict):
        return None
    if "result" in task and "completed_by" in task and isinstance(task.get("task"), dict):
        # A target storage gets a file for each annotation, with the task inside.
        task = task["task"] | {"annotations": [{key: value for key, value in task.items() if key != "task"}]}
    annotations = task.get("annotations", task.get("completions"))
    if not isinstance(task.get("data"), dict) or not isinstance(annotations, list):
        return None
    if not all(isinstance(annotation, dict) and "result" in annotation for annotation in annotations):
        return None
    return [{"id": task.get("id"), **task["data"], _ANNOTATIONS: annotations}]


class LabelStudio(Adapter):
    """Reads the annotations that `unnest` has kept, or the cells into which a flat export has put them."""

    tool = TOOL

    def __init__(self, table: Table, options: ReadOptions) -> None:
        super().__init__(table, options)
        own = [name for name in table.cells.column_names if name not in _BOOKKEEPING]
        self._is_flat = _ANNOTATIONS not in table.cells.column_names
        self._own = own
        self.candidates["text"] = list(own)
        if self._is_flat:  # nothing tells a control's column from the task's data
            self.candidates |= {"label": list(own), "target": list(own)}
        else:
            self.candidates |= {"label": [], "target": []}

    @staticmethod
    def recognises(table: Table) -> bool:
        names = set(table.cells.column_names)
        return _ANNOTATIONS in names or names >= {"annotation_id", "annotator", "lead_time"}

    def plain_rows(self, record: Row) -> list[Row] | Skipped:
        if self._is_flat:
            return [self._flat_row(record)] if record["annotation_id"] else Skipped.UNLABELLED
        annotations = decoded(record.pop(_ANNOTATIONS))
        if not annotations:
            return Skipped.UNLABELLED
        done = [found for found in annotations if not (found.get("was_cancelled") or found.get("skipped"))]
        return [self._annotated_row(record, annotation) for annotation in done] or Skipped.SKIPPED

    def is_answered(self, row: Row) -> bool:
        if self._is_flat:
            return sum(row[column] is not None for column in self._own) > 1  # one is the text
        return not row.keys() <= {*self._own, *_BOOKKEEPING}

    def _annotated_row(self, record: Row, annotation: dict[str, Any]) -> Row:
        values_by_control = defaultdict(list)
        for result in annotation["result"] or []:
            if "from_name" in result:  # a relation has none
                values_by_control[result["from_name"]].append(result["value"])
        row = dict(record)
        for control, values in values_by_control.items():
            if answer := _answer(values):
                # The task's data may have a key of the same name, such as the label that it was imported with.
                column = f"{control} (annotation)" if control in record else control
                key, row[column] = answer
                self.offer(key, column)
        return row

    def _flat_row(self, record: Row) -> Row:
        row = dict(record)
        for column in self._own:
            value = decoded(record[column])
            values = value if isinstance(value, list) else [value]
            if all(isinstance(item, dict) for item in values) and (answer := _answer(values)):
                key, row[column] = answer
                if key == "slots":
                    self._keep_only_as("slots", column)
        return row

    def _keep_only_as(self, key: str, column: str) -> None:
        for columns in self.candidates.values():
            if column in columns:
                columns.remove(column)
        self.offer(key, column)


def _answer(values: list[dict[str, Any]]) -> tuple[str, Any] | None:
    """Return which key a control's values are for, and their plain cell. None if textmill has no use for them."""
    if not values:
        return None
    first = values[0]
    if "start" in first:
        if "labels" not in first:
            return None  # a question that is asked of each span
        spans = [
            {"start": value["start"], "end": value["end"], "text": value.get("text"), "label": label}
            for value in values
            for label in value["labels"]
        ]
        return "slots", spans
    if "choices" in first:
        return "label", Labels(choice for value in values for choice in value["choices"])
    if "taxonomy" in first:
        return "label", Labels(" > ".join(path) for value in values for path in value["taxonomy"])
    if first.keys() in ({"rating"}, {"number"}):
        return "label", Labels(first.values())
    if isinstance(first.get("text"), list):
        return "target", Labels(text for value in values for text in value["text"])
    return None
