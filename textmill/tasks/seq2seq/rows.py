"""Reads texts and their targets, and makes one row of each text, with all of its targets as `references`.

A source is a table, or parallel files such as dev.src, dev.ref0 and dev.ref1, where line n of each belongs to row n.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from textmill.data import spill, sql
from textmill.data.columns import choose_text
from textmill.data.extras import extra_columns
from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.blocks import read_blocks
from textmill.data.reading.documents import Document, open_documents
from textmill.data.reading.exports.parallel import read_columns
from textmill.data.reading.hub import is_dataset
from textmill.data.reading.joining import join_parts
from textmill.data.reading.names import is_id_name, name_key
from textmill.data.reading.table import Part
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import iter_values
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tasks.seq2seq.config import Seq2SeqConfig, Seq2SeqData

_TEXT_NAMES = ("src", "source", "source_text", "input", "input_text", "original", "incorrect")
_TARGET_NAMES = (
    *("tgt", "trg", "target", "targets", "target_text", "output", "output_text"),
    *("ref", "reference", "references", "correct", "corrected", "correction", "corrections"),
)
_SCHEMA = pa.schema(
    {
        "text": pa.large_string(),
        "references": pa.large_list(pa.large_string()),
        "answer": pa.large_string(),
        "source_row": pa.int64(),
    }
)
_FILE_NAME = re.compile(r"(?P<stem>.*?)(?P<column>[^./]+)(\.txt)?(\.(gz|gzip|bz2|xz|zst))?", re.DOTALL)


# Rows


def parse_rows(config: Seq2SeqConfig, tables: Mapping[str, Table]) -> Parsed:
    """Choose the columns of each split's table, and return one row for each distinct text."""
    columns = {split: _choose_columns(table, config.data) for split, table in tables.items()}
    rows = {}
    dropped = {}
    for split, table in tables.items():
        rows[split], dropped[split] = _group_by_text(table, *columns[split])
    text, target_columns = columns["train"]
    return Parsed(rows, {"text": text, "target": ", ".join(target_columns)}, dropped, [])


def choose_targets(config: Seq2SeqConfig, parsed: Parsed) -> Targets:
    """Return the targets, which hold the settings of generation. Raise UserError if no target differs from its text."""
    train = parsed.rows["train"]
    pairs = zip(iter_values(train["text"]), iter_values(train["references"]), strict=True)
    if all(set(references) == {text} for text, references in pairs):
        raise UserError(
            f"Every target in {parsed.columns['target']!r} equals its text, so there is nothing to learn.\n"
            "Name the column of rewritten text in data.target."
        )
    return Targets(options=generation_options(config))


def generation_options(config: Seq2SeqConfig) -> dict[str, Any]:
    """Return the config's settings of generation, which the model carries in its card."""
    model = config.model
    return {"prefix": config.data.prefix, "num_beams": model.num_beams, "max_new_tokens": model.max_new_tokens}


def _group_by_text(table: Table, text: str, target_columns: list[str]) -> tuple[pa.Table, dict[str, list[int]]]:
    """Return one row for each distinct text, and the numbers of the table's unusable rows by reason."""
    dropped: dict[str, list[int]] = defaultdict(list)

    def pairs() -> Iterator[dict[str, Any]]:
        columns = [iter_values(table.cells[name]) for name in (text, *target_columns)]
        for number, (text_cell, *target_cells) in enumerate(zip(*columns, strict=True)):
            source = (text_cell or "").strip()
            targets = [target for cell in target_cells for target in _parse_targets(cell)]
            if source and targets:
                yield {"text": source, "references": targets, "source_row": number}
            else:
                dropped["no_target" if source else "no_text"].append(number)

    by_text = sql.sort(spill.from_records(pairs(), _SCHEMA), ["text", "source_row"])
    records = (record for block in spill.blocks(by_text) for record in block.to_pylist())
    merged = (_merged(list(alike)) for _, alike in groupby(records, itemgetter("text")))
    return sql.sort(spill.from_records(merged, _SCHEMA), ["source_row"]), dict(dropped)


def _merged(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the first of a text's rows with the targets of all. Repeats stay: GLEU weighs a reference by them."""
    references = sorted(target for record in records for target in record["references"])
    return records[0] | {"references": references, "answer": json.dumps(references, ensure_ascii=False)}


def _parse_targets(cell: str | None) -> list[str]:
    """Return the targets in a cell. A JSON list of strings is several. Anything else is one, brackets and all."""
    cell = (cell or "").strip()
    if not cell:
        return []
    if not cell.startswith("["):
        return [cell]
    try:
        items = json.loads(cell)
    except (ValueError, RecursionError):
        return [cell]
    if not all(item is None or isinstance(item, str) for item in items):
        return [cell]
    return [item.strip() for item in items if item and item.strip()]


# Columns


def choose_input_text(table: Table, taken: list[str]) -> str:
    """Return the text column of a table to predict, which may lack targets. Those in `taken` are other inputs."""
    names = table.cells.column_names
    named = _text_names(names, None)
    if len(named) == 1:
        return named[0]
    if not table.has_header and len(names) == 2:
        return str(names[0])
    return choose_text(table, None, [*taken, *_target_names(names, None)])


def _choose_columns(table: Table, data: Seq2SeqData) -> tuple[str, list[str]]:
    """Return the text column and each column of targets: those that the config names, or else a guess."""
    taken = extra_columns(table, data)
    free = [name for name in table.cells.column_names if name not in taken]
    text = None if data.text is None else table.column(data.text, "data.text")
    if data.target is None:
        free_targets = [name for name in table.candidates.get("target", free) if name in free and name != text]
        is_only_candidate = "target" in table.candidates and len(free_targets) == 1
        targets = free_targets if is_only_candidate else _target_names(free_targets, None)
        if len({_without_number(name) for name in targets}) > 1:
            raise _no_clear_target(table)
    else:
        targets = _target_names(free, data.target) if isinstance(data.target, str) else []
        if not targets:
            targets = [table.column(data.target, "data.target")]

    rest = [name for name in free if name not in targets and not is_id_name(name)]
    if text is None:
        named = _text_names(rest, None)
        if len(named) == 1:
            text = named[0]
        elif not table.has_header and not targets and len(rest) == 2:
            text = rest[0]
        else:
            text = choose_text(table, None, [*taken, *targets])
    if text in targets:
        raise UserError(f"data.text and data.target are both the column {text!r}. Change one of them.")
    if not targets:
        targets = [name for name in rest if name != text and name in table.candidates.get("target", rest)]
        if len(targets) != 1:
            raise _no_clear_target(table)
    return text, targets


def _text_names(names: Iterable[str], wanted: str | int | None) -> list[str]:
    """Return those of `names` that are the wanted name, or else a usual one for texts."""
    keys = [name_key(wanted)] if isinstance(wanted, str) else _TEXT_NAMES
    return [name for name in names if name_key(name) in keys]


def _target_names(names: Iterable[str], wanted: str | int | None) -> list[str]:
    """Return those of `names` that are the wanted name, or else a usual one for targets. A number may follow it."""
    keys = [name_key(wanted)] if isinstance(wanted, str) else _TARGET_NAMES
    return [name for name in names if name_key(name) in keys or _without_number(name) in keys]


def _without_number(name: str) -> str:
    """Return `ref` for `ref0` or `Ref_1`."""
    return re.sub(r"(?<=\D)\d+$", "", name_key(name)).rstrip("_")


def _no_clear_target(table: Table) -> UserError:
    return UserError(
        f"No single column of {table.source} looks like the target.\n{table.describe_columns()}\n"
        "Name it with --set data.target=COLUMN. For parallel files, name them all with a glob such as 'dev.*'."
    )


# Parallel files


def read_source(source: str, data: Seq2SeqData, options: ReadOptions, split: str) -> Table:
    """Read parallel files as a table whose columns are their endings, and any other source as usual."""
    documents = _candidate_files(source, options)
    if parts := _parallel_parts(documents, data, options):
        return join_parts(source, parts)
    if lone := [document.name for document in documents if document.suffix == ".src"]:
        raise UserError(
            f"{source} has {listed(lone)} but no file of targets with the same stem.\nName a folder or a glob "
            "such as 'dev.*' that also takes in the .tgt or .ref files, or give their ending in data.target."
        )
    return read_table(source, options, split)


def read_source_inputs(source: str, data: Seq2SeqData, options: ReadOptions) -> Iterator[Part]:
    """Read a source to predict, a part at a time. A file of texts needs no targets beside it."""
    documents = _candidate_files(source, options)
    if parts := _parallel_parts(documents, data, options):
        return iter(parts)
    if documents and all(document.suffix == ".src" for document in documents):
        return (read_columns({"src": document}, options) for document in documents)
    return read_blocks(source, options)


def _candidate_files(source: str, options: ReadOptions) -> list[Document]:
    """Return the source's files, or none if it can't consist of parallel files."""
    if is_dataset(source) or options.format not in (None, "lines"):
        return []
    return open_documents(source)


def _parallel_parts(documents: list[Document], data: Seq2SeqData, options: ReadOptions) -> list[Part]:
    """Return a part for each stem that has a file of texts and a file of targets."""
    stems: dict[str, dict[str, Document]] = defaultdict(dict)
    for document in documents:
        if name := _FILE_NAME.fullmatch(document.name):
            stems[name["stem"]][name["column"]] = document

    chosen = [wanted for files in stems.values() if (wanted := _wanted_files(files, data))]
    if not chosen:
        return []
    parts = [read_columns(files, options) for files in chosen]
    used = {document.name for files in chosen for document in files.values()}
    if unused := [document.name for document in documents if document.name not in used]:
        parts[0].notes.append(f"Not read, since they are no part of a pair of text and target files: {listed(unused)}.")
    return parts


def _wanted_files(files: Mapping[str, Document], data: Seq2SeqData) -> dict[str, Document]:
    """Return those of one stem's files that the config has a use for, the text first, or none if they are no pair."""
    texts = _text_names(files, data.text)
    targets = _target_names(files, data.target)
    if not texts or not targets:
        return {}
    extras = [column for column in files if column in (data.group, *data.slices)]
    return {column: files[column] for column in (*texts, *targets, *extras)}
