"""GLEU for error correction (Napoles et al. 2015, as revised in 2016), which the JFLEG benchmark reports.

It is BLEU in which an n-gram counts against the output if it was kept from the source though the reference
has no such n-gram. NLTK's "GLEU" is another metric, which never sees the source.

The benchmark averages the corpus score over 500 random choices of one reference a sentence. Here each row's counts
are averaged over its references instead. That needs no seed and no order of rows, and a resample is one product.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ORDERS = range(1, 5)


def gleu_counts(source: str, output: str, references: Sequence[str]) -> NDArray[Any]:
    """The reference's length, the output's credit for each order of n-gram, and its number of each."""
    from_source, given = _ngrams(source), _ngrams(output)
    kept = [ours & theirs for ours, theirs in zip(given, from_source, strict=True)]
    lines = []
    for reference in references:
        wanted = _ngrams(reference)
        credits = [
            max(0, (ours & right).total() - sum(count for gram, count in old.items() if gram not in right))
            for ours, old, right in zip(given, kept, wanted, strict=True)
        ]
        lines.append([wanted[0].total(), *credits, *(ours.total() for ours in given)])
    return np.asarray(np.mean(lines, axis=0))


def gleu(totals: NDArray[Any]) -> float:
    """The corpus score, from the sum of the rows' counts.

    Orders that no output is long enough for are left out, or one-word texts would always score 0.
    """
    credits, sizes = totals[1:].reshape(2, -1)
    if not sizes[0] or not credits[sizes > 0].all():
        return 0.0
    brevity = min(0.0, 1 - totals[0] / sizes[0])
    return math.exp(brevity + np.log(credits[sizes > 0] / sizes[sizes > 0]).mean())


def _ngrams(text: str) -> list[Counter[tuple[str, ...]]]:
    words = text.split()
    return [Counter(zip(*(words[start:] for start in range(order)), strict=False)) for order in _ORDERS]
