"""From the loss of each token to the statistics of each piece, and the baselines in the same form."""

import json
import math
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.spec import Targets
from textmill.data.splits import values
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.likelihood import STARTING_MODEL

FREQUENCIES = "character frequency model"


def statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    """`pieces` numbers each token's piece from 1. Padding has 0."""
    pieces = outputs["pieces"].ravel()
    found = {
        "nats": np.bincount(pieces, outputs["losses"].ravel(), len(rows) + 1)[1:],
        "tokens": np.bincount(pieces, minlength=len(rows) + 1)[1:],
        "unknown_bytes": np.bincount(pieces, outputs["unknown_bytes"].ravel(), len(rows) + 1)[1:],
        **_sizes(rows),
    }
    if "samples" in outputs:
        # A string array is as wide as its longest cell in every row, so each row holds a short part of the JSON.
        spelled = str(outputs["samples"][0])
        width = math.ceil(len(spelled) / len(rows))
        found["samples"] = np.array([spelled[row * width : (row + 1) * width] for row in range(len(rows))])
    return found


def figures(statistics: Arrays, targets: Targets) -> Figures:
    return Figures(samples=[(prompt, text) for prompt, text in json.loads("".join(statistics["samples"]))])


def baselines(train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]) -> dict[str, Arrays]:
    counts, sizes = character_counts(train), _sizes(test)
    # One more of each character, the unknown one included.
    total = counts.total() + len(counts) + 1
    texts = test["text"].to_pylist()
    frequencies = {
        "nats": np.array([sum(math.log(total / (counts[character] + 1)) for character in text) for text in texts]),
        "tokens": sizes["characters"],
        "unknown_bytes": np.array([sum(len(c.encode()) for c in text if c not in counts) for text in texts]),
        **sizes,
    }
    return {FREQUENCIES: frequencies} | ({STARTING_MODEL: score_base()} if targets.options["pretrained"] else {})


def character_counts(rows: pa.Table) -> Counter[str]:
    counts = Counter[str]()
    for text in values(rows["text"]):
        counts.update(text)
    return counts


def _sizes(rows: pa.Table) -> Arrays:
    return {"characters": pc.utf8_length(rows["text"]).to_numpy(), "bytes": pc.binary_length(rows["text"]).to_numpy()}
