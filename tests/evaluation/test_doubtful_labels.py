import json
from importlib.resources import files

import numpy as np
import pyarrow as pa

from support.rows import CUES, make_rows
from textmill.data.splits import with_ids
from textmill.evaluation.doubtful_labels import find_doubts


def table(texts, labels, kind):
    return with_ids(pa.table({"text": texts, "answer": list(map(str, labels)), "label": pa.array(labels, kind)}))


def test_changed_labels_come_first_with_their_true_ones():
    texts, labels = map(list, zip(*make_rows(900, list(CUES)), strict=True))
    changed = {row: labels[row] for row in range(0, 900, 50)}
    for row in changed:
        labels[row] = "neutral" if labels[row] != "neutral" else "positive"
    labels[1] = "too rare to judge"
    doubts = find_doubts(table(texts, labels, pa.large_string()), [*CUES, "too rare to judge"])
    assert {doubt.row: doubt.suggested[0] for doubt in doubts}.items() <= changed.items()
    assert len(doubts) > 0.8 * len(changed)
    assert [doubt.score for doubt in doubts] == sorted((doubt.score for doubt in doubts), reverse=True)


def test_of_several_labels_a_missing_and_a_stray_one_are_found():
    combinations = [["negative", "neutral"], ["positive"], ["neutral"], ["negative"], ["neutral", "positive"]]
    labels = [combinations[row % 5] for row in range(600)]
    texts = [" ".join([f"row{row}", *(CUES[label][row % 4] for label in own)]) for row, own in enumerate(labels)]
    labels[0], labels[2] = ["negative", "rare"], ["neutral", "positive"]
    doubts = find_doubts(table(texts, labels, pa.large_list(pa.large_string())), [*CUES, "rare"])
    assert {doubt.row: doubt.suggested for doubt in doubts} == {0: ["negative", "neutral", "rare"], 2: ["neutral"]}


def test_of_several_labels_those_that_the_model_has_half_learnt_are_not_doubted():
    rows = [json.loads(line) for line in (files("textmill") / "examples" / "topics.jsonl").read_text().splitlines()]
    texts, labels = [row["text"] for row in rows], [row["labels"] for row in rows]
    doubts = find_doubts(table(texts, labels, pa.large_list(pa.large_string())), sorted(set().union(*labels)))
    assert len(doubts) < 0.02 * len(rows)


def test_text_without_spaces_is_read_and_a_class_that_cannot_be_learnt_is_not_doubted():
    random = np.random.default_rng(0)
    noise = ["".join(map(chr, 0x4E00 + random.integers(300, size=12))) for _ in range(1000)]
    labels = ["spam" if row % 10 == 0 else "ham" for row in range(1000)]
    assert find_doubts(table(noise, labels, pa.large_string()), ["ham", "spam"]) == []

    texts = [text + {"spam": "免费", "ham": "你好"}[label] for text, label in zip(noise, labels, strict=True)]
    labels[1] = "spam"
    assert [doubt.row for doubt in find_doubts(table(texts, labels, pa.large_string()), ["ham", "spam"])] == [1]
