"""The per-row statistics of seq2seq, and the metrics over them.

A model's statistics have each row's `loss_sum` over the `tokens` of its references. Where text was generated they have
the `output`, whether it is `exact` or `unfinished`, and the counts that `gleu` and `chrf` add up.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.seq2seq.gleu import gleu, gleu_counts
from textmill.tasks.task import Answers

COPY = "copy baseline"


def metrics(targets: Targets) -> MetricSet:
    found = {
        "gleu": Metric(lambda statistics, counts: gleu(counts @ statistics["gleu"]), on_validation=False),
        "chrf": Metric(_chrf, on_validation=False),
        "exact_match": Metric(partial(_share, "exact"), on_validation=False),
        "unfinished": Metric(partial(_share, "unfinished"), higher_is_better=False, on_validation=False),
        "loss": Metric(_loss, higher_is_better=False),
    }
    headline = ["gleu", "chrf", "exact_match"]
    return MetricSet(found, select="loss", gate="gleu", headline=headline, baseline=COPY, baseline_metric="gleu")


def statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    """The losses in `outputs` are by pair of a text and a reference, and `row` says whose each pair is."""
    found: Arrays = {name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in ("loss_sum", "tokens")}
    if "output" in outputs:
        found |= text_statistics(outputs["output"].tolist(), rows) | {"unfinished": outputs["unfinished"]}
    return found


def text_statistics(outputs: list[str], rows: pa.Table) -> Arrays:
    references = rows["references"].to_pylist()
    pairs = list(zip(outputs, references, strict=True))
    # sacrebleu has no public way to a sentence's counts. Its own bootstrap takes them from here too.
    chrf = [_sacrebleu()._extract_corpus_statistics([output], [[one] for one in found])[0] for output, found in pairs]
    return {
        "output": np.array(outputs, dtype=np.str_),
        "exact": np.array([output.split() in map(str.split, found) for output, found in pairs]),
        "gleu": np.array(list(map(gleu_counts, rows["text"].to_pylist(), outputs, references))),
        "chrf": np.array(chrf, dtype=np.float64),
    }


def baselines(train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]) -> dict[str, Arrays]:
    return {COPY: text_statistics(test["text"].to_pylist(), test) | {"unfinished": np.zeros(len(test), dtype=bool)}}


def answers(statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
    """Of several references, the one that has most words in common with the output is shown."""
    expected = [
        min(found, key=lambda reference: len(set(reference.split()) ^ set(output.split())))
        for output, found in zip(statistics["output"].tolist(), rows["references"].to_pylist(), strict=True)
    ]
    return Answers(np.array(expected, dtype=object), statistics["output"], statistics["exact"], are_edits=True)


@cache
def _sacrebleu() -> Any:
    from sacrebleu.metrics.chrf import CHRF

    return CHRF()


def _chrf(statistics: Arrays, counts: NDArray[Any]) -> float:
    return float(_sacrebleu()._compute_score_from_stats((counts @ statistics["chrf"]).tolist()).score / 100)


def _share(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
    return float(counts @ statistics[name] / counts.sum())


def _loss(statistics: Arrays, counts: NDArray[Any]) -> float:
    if "loss_sum" not in statistics:  # copying has no loss
        return math.nan
    return float(counts @ statistics["loss_sum"] / (counts @ statistics["tokens"]))
