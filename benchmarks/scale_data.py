"""Generates the data of scale.py: words of a tokenizer's vocabulary at Zipf's frequencies, in each file format."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

SHORT = (4, 20)
LONG = (100, 400)
"""The fewest and the most words of a row."""
_WORDS_AT_ONCE = 2_000_000
_SENTIMENTS = ["negative", "neutral", "positive"]


def vocabulary(model: str) -> list[str]:
    """Return the model's whole words, the commonest first, and a few with commas, quotes and accents."""
    from tokenizers import Tokenizer

    numbers = Tokenizer.from_pretrained(model).get_vocab()
    words = sorted((word for word in numbers if word.isalpha() and word.isascii()), key=numbers.__getitem__)
    words[100:100] = ["well,", "so,", "too,", '"fine"', "café", "it’s"]
    return words


def rows(words: list[str], count: int, length: tuple[int, int], seed: int) -> Iterator[pa.Table]:
    """Yield blocks with a `text` and a `label`."""
    random = np.random.default_rng(seed)
    shares = np.cumsum(1 / (np.arange(len(words)) + 10))
    at_once = _WORDS_AT_ONCE // length[1]
    for start in range(0, count, at_once):
        sizes = random.integers(*length, min(at_once, count - start), endpoint=True)
        drawn = pa.array(words).take(np.searchsorted(shares, random.random(sizes.sum()) * shares[-1]))
        texts = pc.binary_join(pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), drawn), " ")
        labels = pa.array(_SENTIMENTS).take(random.integers(len(_SENTIMENTS), size=len(sizes)))
        yield pa.table({"text": pc.binary_join_element_wise(pc.utf8_capitalize(texts), ".", ""), "label": labels})


def write(path: Path, blocks: Iterator[pa.Table]) -> None:
    """Write the rows in the format that the file's name says, after any that a text file has already."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, pa.schema({"text": pa.string(), "label": pa.string()})) as writer:
            for block in blocks:
                writer.write_table(block)
        return
    with path.open("a", encoding="utf-8") as file:
        if path.suffix == ".csv" and not file.tell():
            file.write("text,label\n")
        for block in blocks:
            file.write("\n".join(_lines(block, path.suffix)) + "\n")


def _lines(block: pa.Table, suffix: str) -> list[str]:
    if suffix == ".jsonl":
        return [json.dumps(row, ensure_ascii=False) for row in block.to_pylist()]
    texts = block["text"]
    if suffix == ".txt":
        return texts.to_pylist()
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    cells = pc.if_else(pc.match_substring_regex(texts, '[",]'), quoted, texts)
    return pc.binary_join_element_wise(cells, block["label"], ",").to_pylist()
