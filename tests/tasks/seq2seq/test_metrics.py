import math

import numpy as np
import pyarrow as pa
import pytest
import sacrebleu

from textmill.data.spec import Targets
from textmill.evaluation.metrics import score, subset
from textmill.tasks import get_task
from textmill.tasks.seq2seq.metrics import COPY, gleu, gleu_counts, text_statistics

TASK = get_task("seq2seq")
METRICS = {name: TASK.metrics(Targets()).all[name] for name in ("gleu", "chrf", "exact_match")}
SOURCES = ["he go to the shop on foot .", "we has two cat at home now .", "it rain a lot in the north ."]
REFERENCES = [
    ["he goes to the shop on foot .", "he walks to the shop ."],
    ["we have two cats at home now .", "now we have two cats at home ."],
    ["it rains a lot in the north .", "it rained a lot in the north ."],
]
OUTPUTS = ["he goes to  the shop on foot .", "we has two cats at home now .", "it rain a lot in the north"]
ROWS = pa.table({"text": SOURCES, "references": REFERENCES})


def test_gleu_by_hand():
    # Of 7, 6, 5 and 4 n-grams, 6, 5, 4 and 3 match, and one of each order keeps the wrong word.
    counts = gleu_counts("x b c d e f g h", "x b c d e f g", ["a b c d e f g h"])
    assert counts.tolist() == [8, 5, 4, 3, 2, 7, 6, 5, 4]
    assert gleu(counts) == pytest.approx(math.exp(1 - 8 / 7) * (5 / 7 * 4 / 6 * 3 / 5 * 2 / 4) ** 0.25)


def test_gleu_punishes_a_kept_mistake_more_than_a_new_one():
    source, reference = "x b c d e f g", ["a b c d e f g"]
    assert gleu(gleu_counts(source, source, reference)) < gleu(gleu_counts(source, "y b c d e f g", reference))


def test_gleu_spares_a_word_that_the_reference_only_has_less_often():
    assert gleu_counts("the the cat", "the the cat", ["the cat"])[1] == 2


@pytest.mark.parametrize(("output", "expected"), [("", 0), ("wrod", 0), ("word", 1)])
def test_gleu_of_very_short_texts(output, expected):
    assert gleu(gleu_counts("wrod", output, ["word"])) == expected


def test_on_a_corpus_gleu_is_the_mean_over_random_choices_of_references():
    rows = zip(SOURCES, OUTPUTS, REFERENCES, strict=True)
    by_reference = np.array([[gleu_counts(text, output, [one]) for one in found] for text, output, found in rows])
    corpus, random = np.repeat(np.arange(3), 250), np.random.default_rng(0)
    scores = [gleu(by_reference[corpus, random.integers(2, size=750)].sum(axis=0)) for _ in range(500)]
    found = METRICS["gleu"].compute(text_statistics(OUTPUTS, ROWS), np.bincount(corpus))
    assert found == pytest.approx(np.mean(scores), abs=0.002)


def test_chrf_is_sacrebleus_and_an_exact_match_may_be_with_any_reference():
    scores = score(METRICS, text_statistics(OUTPUTS, ROWS))
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(OUTPUTS, [*zip(*REFERENCES, strict=True)]).score / 100)
    assert scores["exact_match"] == 1 / 3
    assert score(METRICS, text_statistics([found[1] for found in REFERENCES], ROWS))["exact_match"] == 1


@pytest.mark.parametrize("name", METRICS)
def test_counts_score_a_resample(name):
    statistics = text_statistics(OUTPUTS, ROWS)
    repeated = score(METRICS, subset(statistics, np.array([0, 2, 2, 2])))
    assert METRICS[name].compute(statistics, np.array([1.0, 0, 3])) == pytest.approx(repeated[name])


def test_the_baseline_copies_and_has_no_loss():
    copied = TASK.baselines(ROWS, ROWS, Targets(), None)[COPY]
    assert copied["output"].tolist() == SOURCES
    assert math.isnan(score(TASK.metrics(Targets()).all, copied)["loss"])


def test_the_report_gets_the_nearest_reference():
    found = TASK.answers(text_statistics(["he walks to shop .", "", ""], ROWS), ROWS, Targets())
    assert (found.expected[0], found.are_edits) == ("he walks to the shop .", True)
