"""spaCy: `.spacy` files, `Doc.to_json`, the JSON of version 2, and pairs of a text and its annotations."""

import zlib
from typing import Any

from textmill.data.reading import limits
from textmill.data.reading.exports.adapter import (
    MALFORMED,
    Adapter,
    Labels,
    Row,
    Skipped,
    decoded,
    distinct_values,
    holds,
    malformed_error,
    yes_or_no,
)
from textmill.data.reading.table import ReadOptions, Table
from textmill.runtime.errors import UserError

TOOL = "spaCy"

_SPAN_COLUMNS = ("entities", "ents")


def unnest(value: Any) -> list[Row] | None:
    """Return the rows of a pair, or of a document of version 2. None if the value is neither."""
    if isinstance(value, list):
        is_pair = len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)
        return [{"text": value[0], **value[1]}] if is_pair and value[1].keys() & {"cats", "entities"} else None
    paragraphs = value.get("paragraphs") if isinstance(value, dict) else None
    if not (isinstance(paragraphs, list) and paragraphs):
        return None
    if not all(isinstance(paragraph, dict) and "sentences" in paragraph for paragraph in paragraphs):
        return None
    return [_paragraph_row(paragraph) for paragraph in paragraphs]


def _paragraph_row(paragraph: dict[str, Any]) -> Row:
    tokens = [token for sentence in paragraph["sentences"] for token in sentence["tokens"]]
    words = [token["orth"] for token in tokens]
    row = {
        "text": paragraph.get("raw") or " ".join(words),
        "cats": {category["label"]: category["value"] for category in paragraph.get("cats", [])},
        "entities": paragraph.get("entities", []),
    }
    if any("ner" in token for token in tokens):
        row |= {"tokens": words, "ner_tags": [token.get("ner", "O") for token in tokens]}
    return row


def read_doc_bin(data: bytes, file: str) -> list[Row]:
    """Return the rows of a `.spacy` file. Only spaCy knows the numbers by which it stores its own words."""
    try:
        from spacy.tokens import DocBin
        from spacy.vocab import Vocab
    except ImportError:
        raise UserError(
            f"{file} is in spaCy's binary format, which only spaCy can read.\n"
            "Run `pip install spacy`, or save each Doc's `to_json()` as a line of a JSON Lines file."
        ) from None
    try:
        _check_unpacked_size(data, file)
        return [
            {
                "text": doc.text,
                "cats": doc.cats,
                "entities": [[entity.start_char, entity.end_char, entity.label_] for entity in doc.ents],
            }
            for doc in DocBin().from_bytes(data).get_docs(Vocab())
        ]
    except (*MALFORMED, zlib.error) as error:
        raise malformed_error(file, TOOL) from error


def _check_unpacked_size(data: bytes, file: str) -> None:
    unpacker = zlib.decompressobj()
    size = 0
    for start in range(0, len(data), 2**14):
        size += len(unpacker.decompress(data[start : start + 2**14]))
        limits.check_unpacked(size, file)


class Spacy(Adapter):
    """Reads `cats`, where a label applies from 0.5 on."""

    tool = TOOL

    def __init__(self, table: Table, options: ReadOptions) -> None:
        super().__init__(table, options)
        self._labels = {label for scores in distinct_values(table, "cats") for label in scores}
        self.offer("label", "cats")
        for column in _SPAN_COLUMNS:
            if column in table.cells.column_names:
                self.offer("slots", column)

    @staticmethod
    def recognises(table: Table) -> bool:
        # Beside a column of labels, `cats` are a model's scores.
        if not holds(table, "cats", dict) or {"label", "labels"} & set(table.cells.column_names):
            return False
        scores = [score for found in distinct_values(table, "cats") for score in found.values()]
        return bool(scores) and all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores)

    def plain_rows(self, record: Row) -> list[Row] | Skipped:
        scores = decoded(record["cats"])
        if not scores:
            return Skipped.UNLABELLED
        if len(self._labels) == 1:
            labels = Labels(yes_or_no(label, score >= 0.5) for label, score in scores.items())
        else:
            labels = Labels(label for label, score in scores.items() if score >= 0.5)
        return [record | {"cats": labels}]
