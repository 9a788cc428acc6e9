"""A corpus as one running text: read whole, cut into pieces, and split by position."""

import io
import re
import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data import spill
from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.arrays import is_blank
from textmill.data.reading.blocks import plain_blocks
from textmill.data.reading.documents import Document
from textmill.data.reading.files import whole_files
from textmill.data.reading.table import Origin, Part
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import character_lengths, shares
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import listed_cells
from textmill.runtime.text import counted
from textmill.tasks.causal_lm.config import CausalConfig
from textmill.tasks.causal_lm.metrics import character_counts
from textmill.tasks.corpus import plain_documents, text_columns

_NOTABLE_OVERLAP = 0.1

# The size of a piece, in characters: at least, beyond that on average, and where it is cut in any case.
_SHORTEST = 48
_USUAL_REST = 80
_LONGEST = 1024
# A line with the white space before it. A cut ahead of white space leaves a subword tokenizer's tokens as they are.
_LINE = re.compile(r"\s*\S(?:[^\n]*\S)?")


def read_corpus(source: str, data: Any, options: ReadOptions, split: str) -> Table:
    """Read a source as a table. Plain text gives a row for every line, with its line break, and empty lines too."""
    documents = plain_documents(source, data)
    if documents is None:
        return read_table(source, options, split)
    parts = whole_files(_lines_in_blocks(document, options) for document in documents)
    cells = pa.concat_tables(part.cells for part in parts)
    formats = list(dict.fromkeys(part.format for part in parts))
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return Table(source, cells, True, formats, notes, {}, [part.origins[0] for part in parts])


def _lines_in_blocks(document: Document, options: ReadOptions) -> Iterator[Part]:
    for text in plain_blocks(document, options.encoding):
        skipped = max(0, (options.skip_rows or 0) - text.first_line + 1)
        lines = io.StringIO(text.data.decode(), newline=None).readlines()[skipped:]
        origin = Origin(document.name, len(lines), np.arange(len(lines)) + skipped + text.first_line)
        described = ", ".join(["running text", text.encoding, *reversed(document.packing)])
        yield Part(pa.table({"text": pa.array(lines, pa.large_string())}), [origin], described, notes=list(text.notes))


def parse_rows(config: CausalConfig, tables: Mapping[str, Table]) -> Parsed:
    """Cut each source into pieces. A validation or test split that has no source is taken from the end of train."""
    columns = text_columns(tables, config.data)
    rows = {split: _cut_into_pieces(table, columns[split], split) for split, table in tables.items()}
    wanted = {"test": config.data.test_share, "validation": config.data.validation_share}
    ends = np.cumsum(character_lengths(rows["train"]["text"]))
    kept = 1.0
    for split, share in wanted.items():
        if split not in tables:
            kept -= share
            # The nearest cut that leaves a piece on both sides. Half a piece would later pass for unseen text.
            nearest = int(np.abs(ends - kept * ends[-1]).argmin()) + 1
            cut = max(1, min(nearest, len(rows["train"]) - 1))
            rows[split] = rows["train"][cut:]
            rows["train"] = rows["train"][:cut]
    return Parsed(rows, {"text": columns["train"]}, {split: {} for split in tables}, [])


def choose_targets(config: CausalConfig, splits: Mapping[str, pa.Table]) -> tuple[Targets, list[str]]:
    """Return whether the model is pretrained, and warnings. Raise UserError if the corpus is too short."""
    train = splits["train"]
    block = config.model.scratch_length()
    size = int(character_lengths(train["text"]).sum())
    if block and size <= block:
        raise UserError(
            f"The corpus is shorter than a block: it leaves {counted(size, 'character')} to train on, and a block "
            f"of {block:,} needs {block + 1:,}.\nAdd text, or lower model.scratch.block_size."
        )
    warnings = []
    alphabet = set(character_counts(train)) if block else set()
    for split in ("validation", "test"):
        rows = splits[split]
        if not len(rows):
            raise UserError(f"The corpus is too short to leave any text for {split}. Add text, or give a data.{split}.")
        unseen = sorted(set(character_counts(rows)) - alphabet) if block else []
        if unseen:
            warnings.append(
                f"The {split} text has characters that training lacks: {listed_cells(unseen)}. They are unknown."
            )
        repeated = shares(rows, train, "text_id").mean()
        if repeated > _NOTABLE_OVERLAP:
            warnings.append(f"{repeated:.0%} of the {split} text is also in train, which flatters its scores.")
    return Targets(options={"pretrained": block is None}), warnings


def _cut_into_pieces(table: Table, column: str, split: str) -> pa.Table:
    """Join the cells in order, each on lines of its own, and return the pieces of that text as rows.

    A piece's `answer` is its position in the text.
    """
    if is_blank(table.cells[column]).all():
        raise UserError(f"data.{split} has no text. Check that {table.source} is the right file.")
    return spill.collect(_pieces_in_blocks(table.cells[column]))


def _pieces_in_blocks(column: pa.ChunkedArray) -> Iterator[pa.Table]:
    """Yield the pieces of each block of cells. Its last piece may go on in the next, so that is held back."""
    text = ""
    position = 0
    # The number of the cell in which the text starts, and where that cell and each later one ends.
    first_cell = 0
    cell_ends = np.zeros(0, np.int64)
    for block in spill.blocks(column):
        cells = [cell or "" for cell in block.to_pylist()]
        is_last = first_cell + len(cell_ends) + len(cells) == len(column)
        ended = len(cells) - 1 if is_last else len(cells)
        cells[:ended] = [cell if cell.endswith("\n") else f"{cell}\n" for cell in cells[:ended]]
        cell_ends = np.append(cell_ends, len(text) + np.cumsum([len(cell) for cell in cells]))
        text += "".join(cells)
        bounds = [*piece_starts(text), len(text)] if is_last else piece_starts(text)
        starts = np.array(bounds[:-1], np.int64)
        yield pa.table(
            {
                "text": pa.array([text[start:end] for start, end in pairwise(bounds)], pa.large_string()),
                "answer": pa.array(position + starts).cast(pa.large_string()),
                "source_row": first_cell + np.searchsorted(cell_ends, starts, side="right"),
            }
        )
        done = bounds[-1]
        finished_cells = int(np.searchsorted(cell_ends, done, side="right"))
        text = text[done:]
        position += done
        first_cell += finished_cells
        cell_ends = cell_ends[finished_cells:] - done


def piece_starts(text: str) -> list[int]:
    """Return where each piece of a text starts.

    The cuts follow the content, so text that was there before gives the same pieces after the corpus has grown, and the
    gate can tell what the champion saw. Like a row's hash, they must never change between releases.
    """
    starts = [0]
    for start, end in _line_spans(text):
        size = end - starts[-1]
        # The chance of a cut grows with the line's length, which gives verse and prose pieces of similar size.
        chosen = zlib.crc32(text[start:end].lstrip().encode()) % _USUAL_REST < end - start
        if (chosen and size >= _SHORTEST) or size >= _LONGEST:
            starts.append(end)
    if len(starts) > 1 and not text[starts[-1] :].strip():
        starts.pop()
    return starts


def _line_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each line. Very long lines come in parts, cut before a space where there is one."""
    for line in _LINE.finditer(text.rstrip()):
        start, end = line.span()
        while end - start > _LONGEST:
            space = text.rfind(" ", start + _SHORTEST, start + _LONGEST // 4)
            cut = space if space >= 0 else start + _LONGEST // 4
            yield start, cut
            start = cut
        yield start, end
