"""Prodigy: the JSON Lines of `db-out`. A row counts only if its `answer` is `accept`."""

from textmill.data.reading.exports.adapter import Adapter, Labels, Row, Skipped, decoded, distinct_values, yes_or_no
from textmill.data.reading.names import named_hints
from textmill.data.reading.table import ReadOptions, Table

_OWN_COLUMNS = frozenset({"_input_hash", "_task_hash", "_view_id", "_session_id", "_annotator_id"})
_NOT_ACCEPTED = {"reject": Skipped.REJECTED, "ignore": Skipped.IGNORED, None: Skipped.UNLABELLED}


class Prodigy(Adapter):
    """Reads yes-or-no decisions on a `label`, the choices in `accept`, and `spans`."""

    tool = "Prodigy"

    def __init__(self, table: Table, options: ReadOptions) -> None:
        super().__init__(table, options)
        names = table.cells.column_names
        has_choices = "accept" in names
        for key, column in (("label", "accept" if has_choices else "label"), ("slots", "spans")):
            if column in names:
                self.offer(key, column)
        labels = list(distinct_values(table, "label"))
        # Where every row is asked the same question, a "no" is as much an answer as a "yes".
        self._asks_one_label = len(labels) == 1 and not has_choices and "spans" not in names
        self._keeps_rejected = self._asks_one_label or "answer" in named_hints(options.columns)
        self._has_several_choices = any(len(chosen) > 1 for chosen in distinct_values(table, "accept"))

    @staticmethod
    def recognises(table: Table) -> bool:
        names = set(table.cells.column_names)
        if "answer" not in names or not (names & _OWN_COLUMNS or names >= {"options", "accept"}):
            return False
        return all(answer in ("accept", "reject", "ignore") for answer in distinct_values(table, "answer"))

    def plain_rows(self, record: Row) -> list[Row] | Skipped:
        answer = record["answer"]
        if answer != "accept" and not (answer == "reject" and self._keeps_rejected):
            return _NOT_ACCEPTED[answer]
        row = dict(record)
        if self._asks_one_label and record["label"]:
            row["label"] = yes_or_no(record["label"], answer == "accept")
        if "accept" in record:
            row["accept"] = Labels(decoded(record["accept"]) or [])
            if not row["accept"] and not self._has_several_choices:
                return Skipped.UNLABELLED
        if record.get("spans"):
            # Merged annotations have an answer for each span.
            row["spans"] = [span for span in decoded(record["spans"]) if span.get("answer", "accept") == "accept"]
        return [row]
