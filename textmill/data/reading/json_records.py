"""Reads JSON Lines, and JSON in the shapes that tools export tables in."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from textmill.data.reading import limits
from textmill.data.reading.arrays import TEXT, text_column
from textmill.data.reading.encoding import Text
from textmill.data.reading.exports import unnest
from textmill.data.reading.exports.split_keys import splits_by_key
from textmill.data.reading.header import HEAD_ROWS, build_part, find_layout, to_columns
from textmill.data.reading.joining import join_parts
from textmill.data.reading.names import is_known_name, name_key, named_hints, unique_names
from textmill.data.reading.table import Origin, Part, ReadOptions
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import quoted, unless_hidden
from textmill.runtime.text import listed

_SHAPE_CURE = 'Save a list of objects, such as [{"text": "…", "label": "…"}], or one such object a line.'


class _Decimal(float):
    """A number that remembers its spelling, so that 1.10 does not become 1.1."""

    __slots__ = ("spelling",)
    spelling: str

    @classmethod
    def parse(cls, spelling: str) -> Self:
        """Return the number that `spelling` stands for."""
        number = cls(spelling)
        number.spelling = spelling
        return number


class _Decoder(json.JSONDecoder):
    """A JSON decoder that keeps the spelling of numbers, and notices repeated keys."""

    def __init__(self) -> None:
        self.repeated: list[str] = []
        """A key of each object that has one twice. Its last value is kept."""
        # Python writes a missing number as NaN. strict=False admits raw tabs and line breaks in strings.
        super().__init__(
            parse_float=_Decimal.parse,
            parse_constant=lambda name: None if name == "NaN" else name,
            object_pairs_hook=self._object,
            strict=False,
        )

    def notes(self, place: str) -> list[str]:
        """Return a warning if some object had a key twice."""
        if not self.repeated:
            return []
        key = self.repeated[0][:40]
        return [f"{place}: an object has a key twice, such as {quoted(key)}, and only its last value was read."]

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            self.repeated.append(Counter(key for key, _ in pairs).most_common(1)[0][0])
        return found


class _Unnester:
    """Brings the rows that a labelling tool has nested to the top, and remembers the tool."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._tool: str | None = None

    def rows_of(self, value: Any) -> list[Any]:
        """Return the rows inside a value, or else the value as the only row."""
        found = unnest(value, self.file)
        if found is None:
            return [value]
        self._tool, rows = found
        return rows

    def rows_of_file(self, value: Any, options: ReadOptions) -> list[Any]:
        """Return the rows of a value that is a whole table, in a tool's layout or in a common one."""
        if found := unnest(value, self.file):
            self._tool, rows = found
            return rows
        return [row for record in _find_records(value, self.file, options) for row in self.rows_of(record)]

    def describe(self, format: str) -> str:
        """Return the description of a format, with the tool in front if there was one."""
        return f"{self._tool}, {format}" if self._tool else format


def read_json(text: Text, options: ReadOptions) -> Part:
    """Return the rows of a JSON or JSON Lines file. Nested values become JSON text."""
    try:
        if options.format == "jsonl" or is_line_by_line(text.data):
            return _read_lines(text, options)
        decoder = _Decoder()
        values = _parse_all(text, decoder)
        unnester = _Unnester(text.file)
        value: Any = values[0] if len(values) == 1 else values
        if splits := splits_by_key(value):
            part = _read_splits(value, splits, unnester, options)
        else:
            part = _tabulate(unnester.rows_of_file(value, options), None, text.file, options)
    except RecursionError as error:
        raise _too_deep_error(text.file) from error
    part.notes += decoder.notes(text.file)
    part.format = unnester.describe(f"JSON{' with the splits as keys' if splits else ''}, {text.encoding}")
    return part


def read_records(records: list[dict[str, Any]], file: str, format: str) -> Part:
    """Return a part with a row for each record. Nested values become JSON text."""
    return replace(_tabulate(records, None, file, ReadOptions()), format=format)


def _read_splits(value: dict[str, Any], splits: dict[str, str], unnester: _Unnester, options: ReadOptions) -> Part:
    """Return the rows under the keys of `splits` as one part, whose origins say which split each belongs to."""
    file = unnester.file
    parts = [_tabulate(unnester.rows_of_file(value[key], options), None, f"{file} ({key})", options) for key in splits]
    table = join_parts(file, parts)
    origins = [replace(part.origins[0], split=split) for part, split in zip(parts, splits.values(), strict=True)]
    notes = table.notes
    if unread := [key for key in value if key not in splits and isinstance(value[key], list) and value[key]]:
        notes.append(f"{file}: not read, since they are named for no split: {listed(unread)}.")
    return Part(table.cells, origins, "", table.has_header, notes)


def is_line_by_line(data: bytes) -> bool:
    """Return whether the data is JSON Lines: most of its first lines are whole objects or lists."""
    head = [line.removeprefix(b"\xef\xbb\xbf") for line in data[: 2**20].splitlines()[:50] if line.strip()]
    whole = sum(line.lstrip()[:1] + line.rstrip()[-1:] in (b"{}", b"[]") for line in head)
    return len(head) > 1 and 2 * whole >= len(head) and not re.fullmatch(rb"\{|\[|\[.*,", head[0].strip())


def _read_lines(text: Text, options: ReadOptions) -> Part:
    """Return a row for each line of JSON Lines. A line that is not JSON gives an empty row and a note."""
    numbers: list[int] = []
    broken: list[int] = []
    causes: list[str] = []
    repeating: list[int] = []
    decoder = _Decoder()
    unnester = _Unnester(text.file)

    def records() -> Iterator[Any]:
        for number, raw in enumerate(text.data.splitlines(), text.first_line):
            line = raw.decode().removeprefix("\ufeff")
            if not line.strip() or number - text.first_line < (options.skip_rows or 0):
                continue
            repeats = len(decoder.repeated)
            try:
                value = decoder.decode(line.rstrip().removesuffix(","))
            except ValueError as error:
                broken.append(number)
                causes.append(getattr(error, "msg", "a number is too long"))
                value = None
            for row in unnester.rows_of(value):
                numbers.append(number)
                yield row
            if len(decoder.repeated) > repeats:
                repeating.append(number)

    part = _tabulate(records(), numbers, text.file, options)
    if broken:
        cause = f"not valid JSON ({causes[0]})"
        cure = "Each line must be one whole JSON object."
        part.notes += limits.report_broken(
            limits.BrokenRows(text.file, broken, cause, cure), len(numbers), options.broken_in_blocks
        )
    part.notes += decoder.notes(limits.name_lines(text.file, repeating))
    part.format = unnester.describe(f"JSON Lines, {text.encoding}")
    part.dialect = replace(options, format="jsonl")
    return part


def _parse_all(text: Text, decoder: _Decoder) -> list[Any]:
    """Return every value in the file: jq and some loggers write indented objects one after another."""
    source = text.data.decode()
    values = []
    position = 0
    start = re.compile(r"\S")
    try:
        while found := start.search(source, position):
            value, position = decoder.raw_decode(source, found.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{text.file}:{error.lineno} is not valid JSON: {error.msg} (column {error.colno}).\n"
            "Mend that place, or set data.format if the file is not JSON."
        ) from error
    except ValueError as error:
        raise UserError(f"{text.file} holds a number that is too long to read. Put it in quotes.") from error
    return values


def _find_records(value: Any, file: str, options: ReadOptions) -> list[Any]:
    """Return the rows that a file's one JSON value holds, in whichever layout it has them."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        raise UserError(f"{file} holds a single JSON value, not rows.\n{_SHAPE_CURE}")
    if isinstance(value.get("columns"), list) and _is_list_of(value.get("data"), list):
        if any(len(row) != len(value["columns"]) for row in value["data"]):
            raise UserError(f"{file} has rows under 'data' that don't match its 'columns'.\n{_SHAPE_CURE}")
        names = unique_names([str(name) for name in value["columns"]])
        return [dict(zip(names, row, strict=True)) for row in value["data"]]

    hints = named_hints(options.columns)
    named = [key for key in value if is_known_name(key) or name_key(key) in hints]
    if _is_one_row(value) or (any(isinstance(value[key], str) for key in named) and len(named) >= 2):
        return [value]
    members = list(value.values())
    tables = [key for key, member in value.items() if _is_list_of(member, dict)]
    if len(tables) == 1:
        return list(value[tables[0]])
    if tables:
        raise UserError(
            f"{file} holds several lists of rows: {unless_hidden(', '.join(tables[:10]))}.\n"
            "Save each in a file of its own."
        )
    lists = [member for member in members if isinstance(member, list)]
    if len(lists) == 1 and _is_list_of(lists[0], list):
        return lists[0]
    if _is_list_of(members, list):
        if len({len(member) for member in members}) > 1 or not named:
            raise UserError(
                f"{file} holds lists ({unless_hidden(', '.join(list(value)[:10]))}) that are not clearly its columns."
                f"\n{_SHAPE_CURE} If they are columns of equal length, name one with data.text."
            )
        return [dict(zip(value, row, strict=True)) for row in zip(*members, strict=True)]
    if _is_list_of(members, dict):
        # pandas writes {column: {row: cell}} by default, and {row: {column: cell}} on request.
        rows = list(dict.fromkeys(key for member in members for key in member))
        if named or all(key.isdecimal() for key in rows):
            return [{name: cells.get(row) for name, cells in value.items()} for row in rows]
        return members
    return [value]


def _is_one_row(value: dict[str, Any]) -> bool:
    """Return whether an object's lists are the spans, the tokens or the chat of one row, and no rows or columns."""
    first_items = (member[0] for member in value.values() if _is_list_of(member, dict))
    if any(item.keys() in ({"role", "content"}, {"from", "value"}) or "start" in item for item in first_items):
        return isinstance(value.get("text"), str) or bool(value.keys() & {"messages", "conversations"})
    return _is_list_of(value.get("tokens"), str) and "ner_tags" in value and not isinstance(value.get("text"), list)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _tabulate(records: Iterable[Any], lines: list[int] | None, file: str, options: ReadOptions) -> Part:
    """Return a part with a row for each record. Records are all objects, all lists or all strings.

    `lines` may still grow while `records` is consumed.
    """
    columns = _ColumnBuilder(file)
    lists: list[list[str]] = []
    kind: type | None = None
    for index, record in enumerate(records):
        if record is not None:
            if kind is None:
                kind = type(record)
            if type(record) is not kind or kind not in (dict, list, str):
                place = f"{file}:{lines[index]}" if lines else f"{file}, row {index + 1}"
                raise UserError(f"{place} is not a JSON object like the rows of a table.\n{_SHAPE_CURE}")
        if kind is list:
            lists += [[] for _ in range(index - len(lists))]
            lists.append([_value_to_text(value, file) or "" for value in record or ()])
        elif isinstance(record, str):
            columns.add({"text": record})
        else:
            columns.add(record or {})

    if kind is list:
        numbers = lines or list(range(1, len(lists) + 1))
        width = max(map(len, lists))
        limits.check_columns(width, file)
        layout = find_layout(lists[:HEAD_ROWS], numbers[:HEAD_ROWS], file, options)
        body = to_columns(lists[layout.body :], width)
        return build_part(body, np.array(numbers[layout.body :], np.int64), layout, file, "")
    origin = Origin(file, columns.rows, None if lines is None else np.array(lines, np.int64))
    cells = columns.finish()
    return Part(cells, [origin], "", typed=columns.typed(cells))


class _ColumnBuilder:
    """Collects objects into columns. Keys that differ only in case or spaces share one, if they can."""

    def __init__(self, file: str) -> None:
        self.rows = 0
        self._file = file
        self._names: list[str] = []
        self._columns: list[list[str | None]] = []
        self._with_strings: set[int] = set()
        self._by_key: dict[str, int] = {}
        self._by_spelling: dict[str, int] = {}

    def add(self, record: dict[str, Any]) -> None:
        """Append one row."""
        for name, value in record.items():
            index = self._by_spelling.get(name)
            if index is None:
                index = self._by_key.setdefault(name_key(name), len(self._names))
                self._by_spelling[name] = index
            if index < len(self._columns) and len(self._columns[index]) > self.rows:
                # Another spelling in this very record has filled the column, so this one gets its own.
                index = len(self._names)
                self._by_spelling[name] = index
            if index == len(self._names):
                limits.check_columns(index + 1, self._file)
                self._names.append(name)
                self._columns.append([])
            column = self._columns[index]
            if len(column) < self.rows:
                column += [None] * (self.rows - len(column))
            if type(value) is str:
                self._with_strings.add(index)
                column.append(value)
            else:
                column.append(_value_to_text(value, self._file))
        self.rows += 1

    def finish(self) -> pa.Table:
        """Return the table of all rows added, with null for the keys that a row lacks."""
        arrays = [text_column(column + [None] * (self.rows - len(column))) for column in self._columns]
        return pa.Table.from_arrays(arrays, unique_names(self._names))

    def typed(self, cells: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Return the columns of numbers, booleans and nested values, whose cells are JSON."""
        return {
            name: cells[name].cast(pa.json_(TEXT))
            for index, name in enumerate(cells.column_names)
            if index not in self._with_strings
        }


def _value_to_text(value: Any, file: str) -> str | None:
    """Return a JSON value as a cell's text. Raise UserError if it is nested too deeply."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, _Decimal):
        return value.spelling
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    level = [value]
    for _ in range(limits.MAX_JSON_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return json.dumps(value, ensure_ascii=False)
    raise _too_deep_error(file)


def _too_deep_error(file: str) -> UserError:
    return UserError(f"{file} nests values deeper than the limit of {limits.MAX_JSON_DEPTH} levels.\n{_SHAPE_CURE}")
