"""With very many classes, the statistics keep a shortlist for each row, and the scores stay the same."""

import json

import numpy as np
import pyarrow as pa
import pytest

from support.mill import QUICK
from support.rows import make_rows
from textmill.data.spec import Targets
from textmill.evaluation.metrics import load_arrays, score
from textmill.tasks.card import ModelCard
from textmill.tasks.classify import metrics, multi_label_metrics, shortlist

LABELS = [f"c{number}" for number in range(300)]


@pytest.mark.parametrize(("positive", "threshold"), [(None, None), ("c7", 0.002), ("c7", 0.99)])
@pytest.mark.parametrize(("temperature", "lead"), [(1, 4), (1.7, 1)])
def test_scores_equal_those_from_all_classes(monkeypatch, positive, threshold, temperature, lead):
    draw = np.random.default_rng(0)
    truth = draw.integers(len(LABELS), size=2000)
    logits = draw.normal(size=(len(truth), len(LABELS))).astype(np.float32)
    logits[np.arange(len(truth)), truth] += lead
    rows = pa.table({"answer": [LABELS[number] for number in truth]})
    # The model has a class that the data has lost, and lacks one that the data has.
    card = ModelCard("classify", 0, ["gone", *LABELS[1:]], positive, temperature=temperature, threshold=threshold)
    targets = Targets(LABELS, positive)
    monkeypatch.setattr(shortlist, "_CELLS_AT_ONCE", 100_000)
    short = metrics.row_statistics({"logits": logits}, rows, card, targets)
    monkeypatch.setattr(metrics, "MOST_CLASSES_IN_FULL", 1000)
    full = metrics.row_statistics({"logits": logits}, rows, card, targets)

    assert (short["probabilities"].shape[1], full["probabilities"].shape[1]) == (64, 300)
    assert short["predicted"].tolist() == full["predicted"].tolist()
    found, expected = (score(metrics.build_metrics(targets).all, statistics) for statistics in (short, full))
    expected["brier"] += np.mean(shortlist.probabilities_of(logits, temperature)[:, 0] ** 2)  # of the lost class
    assert found == pytest.approx(expected, abs=1e-12)
    resample, roc_auc = draw.poisson(size=len(truth)), metrics.build_metrics(targets).all["roc_auc"]
    assert roc_auc.compute(short, resample) == pytest.approx(roc_auc.compute(full, resample), abs=0.002)


def test_so_do_those_of_several_labels_for_each_row(monkeypatch):
    draw = np.random.default_rng(0)
    truth = draw.random((500, len(LABELS))) < 0.01
    logits = (draw.normal(size=truth.shape) + truth - 3).astype(np.float32)
    rows = pa.table({"answer": [json.dumps([LABELS[number] for number in np.flatnonzero(row)]) for row in truth]})
    card = ModelCard("classify", 0, ["gone", *LABELS[1:]], temperature=1.3, threshold=0.2)
    targets = Targets(LABELS)
    monkeypatch.setattr(shortlist, "_CELLS_AT_ONCE", 10_000)
    short = multi_label_metrics.row_statistics({"logits": logits}, rows, card, targets)
    monkeypatch.undo()
    monkeypatch.setattr(multi_label_metrics, "MOST_CLASSES_IN_FULL", 1000)
    full = multi_label_metrics.row_statistics({"logits": logits}, rows, card, targets)

    assert max(values.shape[-1] for values in short.values() if values.ndim > 1) < 100 < full["places"].shape[1]
    all_metrics = multi_label_metrics.build_metrics(targets).all
    assert score(all_metrics, short) == pytest.approx(score(all_metrics, full), abs=1e-12)
    assert multi_label_metrics.build_figures(short, targets) == multi_label_metrics.build_figures(full, targets)
    resample = draw.poisson(size=len(truth))
    found, expected = (all_metrics["pr_auc"].compute(statistics, resample) for statistics in (short, full))
    assert found == pytest.approx(expected, rel=0.002)


def test_a_run_stores_nothing_of_rows_times_classes(mill):
    texts = [text for text, _ in make_rows(1500)]
    for name, start, end in (("rows", 0, 900), ("validation", 900, 1200), ("test", 1200, 1500)):
        mill.write(list(zip(texts[start:end], LABELS * 3, strict=False)), f"{name}.csv")
    result = mill.run(QUICK | {f"data.{split}": mill.folder / f"{split}.csv" for split in ("validation", "test")})
    assert result.metrics["loss"] == pytest.approx(np.log(300), abs=0.1)
    stored = [*mill.folder.glob("home/store/outputs/**/*.npz"), *mill.folder.glob("home/store/jobs/**/contest.npz")]
    assert len(stored) == 2
    assert max(max(array.shape[1:], default=1) for file in stored for array in load_arrays(file).values()) == 64
    confusion = json.loads(next(mill.folder.rglob("artifacts/evaluation.json")).read_text())["confusion"]
    assert (confusion["labels"][-1], np.sum(confusion["counts"])) == ("(44 others)", 300)
