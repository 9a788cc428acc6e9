"""Reads CoNLL: a line for each token, with its tags in further columns, and an empty line after each sentence."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textmill.data.reading import limits
from textmill.data.reading.arrays import text_column
from textmill.data.reading.encoding import Text
from textmill.data.reading.table import Origin, Part, ReadOptions
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted

FORMAT = "CoNLL"
_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_TAG = re.compile(r"O|[BIESLU]-.+")
_NEW_DOCUMENT = "-DOCSTART-"
_CONLL_U_COLUMNS = 10
_NO_WORD_ID = re.compile(r"\d+[-.]\d+")  # that of a contraction, whose words follow, or of a word that is left out
_PHRASE_CHUNKS = {"B-NP", "I-NP"}


class _Sentence(NamedTuple):
    line: int
    document: int
    tokens: list[list[str]]
    """The cells of each token's line."""


def is_tag(cell: str) -> bool:
    """Return whether a cell is a tag of IOB, BIOES or BILUO, such as `O` or `B-city`."""
    return _TAG.fullmatch(cell) is not None


def is_conll(data: bytes, suffix: str) -> bool:
    """Return whether the name says so, or the first lines are few cells with a tag, in groups between empty lines."""
    if suffix in _SUFFIXES:
        return True
    lines = [line.split() for line in data[: 2**18].decode(errors="replace").strip().splitlines()]
    rows = [cells for cells in lines if cells and cells[0] != "#"]
    tags = [[cell for cell in cells if is_tag(cell)] for cells in rows]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    tagged = sum(len(cells) == width and bool(found) for cells, found in zip(rows, tags, strict=True))
    return width > 1 and [] in lines and tagged > 0.9 * len(rows) and any("O" in found for found in tags)


def read_conll(text: Text, options: ReadOptions) -> Part:
    """Return a row for each sentence, in which each of the file's columns is a JSON list.

    Two are called `tokens` and `ner_tags`. If the file marks documents, `document` numbers them.
    """
    sentences = list(_sentences(text, options))
    width = len(sentences[0].tokens[0]) if sentences else 0
    limits.check_columns(width, text.file)
    columns = [[[cells[number] for cells in sentence.tokens] for sentence in sentences] for number in range(width)]
    names = _column_names([Counter(cell for cells in column for cell in cells) for column in columns])
    table = {
        name: text_column([json.dumps(cells, ensure_ascii=False) for cells in column])
        for name, column in zip(names, columns, strict=True)
    }
    if any(sentence.document for sentence in sentences):
        table["document"] = text_column([f"{text.file} {sentence.document}" for sentence in sentences])
    origin = Origin(text.file, len(sentences), np.array([sentence.line for sentence in sentences], np.int64))
    return Part(pa.table(table), [origin], f"{FORMAT}, {text.encoding}")


def _sentences(text: Text, options: ReadOptions) -> Iterator[_Sentence]:
    """Yield each sentence. Raise UserError for a line with another number of cells than most."""
    # bytes.splitlines knows only LF, CRLF and CR, and other white space can be a token.
    lines = [line.decode().removeprefix("\ufeff").strip(" \t") for line in text.data.splitlines()]
    has_tabs = 2 * sum("\t" in line for line in lines) > sum(map(bool, lines))
    separator = re.compile(r" *\t[ \t]*" if has_tabs else r"[ \t]+")
    rows = [separator.split(line) if line else [] for line in lines]
    widths = Counter(len(cells) for cells in rows if cells and not cells[0].startswith("#"))
    width = max(widths, key=widths.__getitem__, default=1)

    tokens: list[list[str]] = []
    document = 0
    first_line = 0
    skipped = options.skip_rows or 0
    for number, cells in enumerate([*rows[skipped:], []], text.first_line + skipped):
        if not cells or cells[0].startswith(_NEW_DOCUMENT):
            if tokens:
                yield _Sentence(first_line, document, tokens)
            tokens = []
            if cells:
                document += 1
        elif not tokens and cells[0].startswith("#") and not (len(cells) == width and any(map(is_tag, cells[1:]))):
            continue  # a comment, and no hashtag
        elif _is_header(cells) or (width == _CONLL_U_COLUMNS and _NO_WORD_ID.fullmatch(cells[0])):
            continue
        elif len(cells) == width:
            first_line = first_line if tokens else number
            tokens.append(cells)
        else:
            raise UserError(
                f"{text.file}:{number} has {counted(len(cells), 'column')}, where most lines have {width}.\n"
                "Give each token a line with all its tags, and leave a line empty after each sentence."
            )


def _is_header(cells: list[str]) -> bool:
    names = set(map(str.lower, cells))
    return bool(names & {"token", "tokens", "word", "words"} and names & {"tag", "tags", "label", "ner", "ner_tags"})


def _has_tags(cells: Counter[str]) -> bool:
    return 2 * sum(cells[cell] for cell in cells if is_tag(cell)) > cells.total()


def _column_names(columns: list[Counter[str]]) -> list[str]:
    """Return a name for each column, given how often it has each cell. Those of no use are named by their number."""
    names = [str(number) for number in range(len(columns))]
    if not columns:
        return names
    # Before the tokens may come their numbers, their offsets or their tags.
    has_words = (not all(map(str.isdecimal, cells)) and not _has_tags(cells) for cells in columns)
    tokens = next((number for number, found in enumerate(has_words) if found), 0)
    names[tokens] = "tokens"
    others = [number for number in range(len(columns)) if number != tokens]

    def entity_tags(number: int) -> int:
        """Count a column's tags other than O. Those of phrase chunks, as in CoNLL-2003, mark no entities."""
        cells = columns[number]
        if _PHRASE_CHUNKS & cells.keys() or not _has_tags(cells):
            return -1
        return cells.total() - cells["O"]

    if others:
        names[max(reversed(others), key=entity_tags)] = "ner_tags"
    return names
