"""From the loss of each token to the statistics of each piece, and the baselines in the same form."""

import json
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data import spill
from textmill.evaluation.metrics import Arrays

FREQUENCIES = "character frequency model"


def piece_statistics(outputs: Arrays, rows: pa.Table) -> Arrays:
    """Sum the outputs of each token by piece. `pieces` numbers each token's piece from 1, and padding has 0."""
    pieces = outputs["pieces"].ravel()
    statistics = {
        "nats": np.bincount(pieces, outputs["losses"].ravel(), len(rows) + 1)[1:],
        "tokens": np.bincount(pieces, minlength=len(rows) + 1)[1:],
        "unknown_bytes": np.bincount(pieces, outputs["unknown_bytes"].ravel(), len(rows) + 1)[1:],
        **_sizes(rows),
    }
    if "samples" in outputs:
        # A string array is as wide as its longest cell in every row, so each row holds a short part of the JSON.
        samples = str(outputs["samples"][0])
        width = math.ceil(len(samples) / len(rows))
        statistics["samples"] = np.array([samples[row * width : (row + 1) * width] for row in range(len(rows))])
    return statistics


def read_samples(statistics: Arrays) -> list[tuple[str, str]]:
    """Return the prompts and continuations that `piece_statistics` spread over the rows."""
    return [(prompt, text) for prompt, text in json.loads("".join(statistics["samples"]))]


def frequency_baseline(train: pa.Table, test: pa.Table) -> Arrays:
    """Return the test statistics of a model that knows only how often each character occurs in training."""
    counts = character_counts(train)
    sizes = _sizes(test)
    # One more of each character, the unknown one included.
    total = counts.total() + len(counts) + 1
    nats = []
    unknown_bytes = []
    for text in test["text"].to_pylist():
        nats.append(sum(math.log(total / (counts[character] + 1)) for character in text))
        unknown_bytes.append(sum(len(character.encode()) for character in text if character not in counts))
    return {"nats": np.array(nats), "tokens": sizes["characters"], "unknown_bytes": np.array(unknown_bytes), **sizes}


def character_counts(rows: pa.Table) -> Counter[str]:
    """Count how often each character occurs in the rows' text."""
    counts = Counter[str]()
    for block in spill.blocks(rows["text"]):
        by_code = np.bincount(np.frombuffer("".join(block.to_pylist()).encode("utf-32-le"), "<u4"))
        counts.update({chr(code): int(by_code[code]) for code in np.flatnonzero(by_code)})
    return counts


def _sizes(rows: pa.Table) -> Arrays:
    """Return the size of each row in `characters` and in `bytes`."""
    return {"characters": pc.utf8_length(rows["text"]).to_numpy(), "bytes": pc.binary_length(rows["text"]).to_numpy()}
