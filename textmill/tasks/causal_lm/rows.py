"""A corpus as one running text: read whole, cut into pieces, and split by position."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.encoding import decode
from textmill.data.reading.table import Origin
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import values
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted, listed
from textmill.tasks.causal_lm.config import CausalConfig
from textmill.tasks.causal_lm.metrics import character_counts
from textmill.tasks.causal_lm.pieces import piece_starts
from textmill.tasks.corpus import plain_documents, text_columns

_NOTABLE_OVERLAP = 0.1


def read(source: str, data: Any, options: ReadOptions, split: str) -> Table:
    """Plain text gives a row for every line, with its line break, and empty lines too."""
    documents = plain_documents(source, data)
    if documents is None:
        return read_table(source, options, split)
    parts, origins, formats, notes = [], [], [], list[str]()
    skipped = options.skip_rows or 0
    for document in documents:
        text = decode(document.load(), document.name, options.encoding)
        lines = io.StringIO(text.data.decode(), newline=None).readlines()[skipped:]
        parts.append(pa.array(lines, pa.large_string()))
        origins.append(Origin(document.name, len(lines), np.arange(len(lines)) + skipped + 1))
        formats.append(", ".join(["running text", text.encoding, *reversed(document.packing)]))
        notes += text.notes
    cells = pa.table({"text": pa.chunked_array(parts)})
    return Table(source, cells, True, list(dict.fromkeys(formats)), notes, {}, origins)


def parse(config: CausalConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
    columns = text_columns(tables, config.data)
    rows = {split: _pieces(table, columns[split], split) for split, table in tables.items()}
    shares = {"test": config.data.test_share, "validation": config.data.validation_share}
    ends = np.cumsum(pc.utf8_length(rows["train"]["text"]).to_numpy())
    kept = 1.0
    for split, share in shares.items():
        if split not in tables:
            kept -= share
            # The nearest cut that leaves a piece on both sides. Half a piece would later pass for unseen text.
            cut = max(1, min(int(np.abs(ends - kept * ends[-1]).argmin()) + 1, len(rows["train"]) - 1))
            rows["train"], rows[split] = rows["train"][:cut], rows["train"][cut:]
    return Parsed(rows, {"text": columns["train"]}, {split: {} for split in tables}, [])


def targets(
    config: CausalConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
) -> tuple[Targets, list[str]]:
    train, block = splits["train"], config.model.scratch_length()
    size = pc.sum(pc.utf8_length(train["text"])).as_py()
    if block and size <= block:
        raise UserError(
            f"The corpus is shorter than a block: it leaves {counted(size, 'character')} to train on, and a block "
            f"of {block:,} needs {block + 1:,}.\nAdd text, or lower model.scratch.block_size."
        )
    warnings, alphabet = [], set(character_counts(train))
    for split in ("validation", "test"):
        rows = splits[split]
        if not len(rows):
            raise UserError(f"The corpus is too short to leave any text for {split}. Add text, or give a data.{split}.")
        if block and (strange := sorted(set(character_counts(rows)) - alphabet)):
            warnings.append(
                f"The {split} text has characters that training lacks: {listed(strange)}. They are unknown."
            )
        if (repeated := np.isin(rows["text_id"].to_numpy(), train["text_id"].to_numpy()).mean()) > _NOTABLE_OVERLAP:
            warnings.append(f"{repeated:.0%} of the {split} text is also in train, which flatters its scores.")
    return Targets(options={"pretrained": block is None}), warnings


def _pieces(table: Table, column: str, split: str) -> pa.Table:
    """The cells in order, each on lines of its own. A piece's `answer` is its position in the text."""
    cells = [cell or "" for cell in values(table.cells[column])]
    cells[:-1] = [cell if cell.endswith("\n") else f"{cell}\n" for cell in cells[:-1]]
    text = "".join(cells)
    if not text.strip():
        raise UserError(f"data.{split} has no text. Check that {table.source} is the right file.")
    starts = piece_starts(text)
    texts = [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
    return pa.table(
        {
            "text": pa.array(texts, pa.large_string()),
            "answer": pa.array(starts).cast(pa.large_string()),
            "source_row": np.searchsorted(np.cumsum([len(cell) for cell in cells]), starts, side="right"),
        }
    )
