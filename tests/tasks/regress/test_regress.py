import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from support.rows import make_rows, write_csv
from textmill import pipelines
from textmill.data.spec import Targets
from textmill.jobs.records import Evaluation
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard

TASK = {"task": "regress"}
PRICES = {"negative": 120_000, "neutral": 300_000, "positive": 510_000}


def priced(count):
    return [(text, PRICES[label] + 100 * len(text)) for text, label in make_rows(count, list(PRICES))]


def checked(tmp_path, cells, keys=None, header=("text", "price")):
    rows = [(f"house number {number} by the sea", cell) for number, cell in enumerate(cells)]
    return pipelines.check(write_csv(tmp_path / "a.csv", rows, header), TASK | (keys or {}))


@pytest.mark.parametrize(
    "cells",
    [
        ["1250,5", "-0,25", "3"],
        ["1.250,50", "−0,25", "3,0"],
        ["1,250.5", "-.25", "+3"],
        ["1 250,5", "-2,5e-1", " 3 "],
        ["1250.5", "-0,25", "3."],
        ["１２５０．５", "－０．２５", "３"],
    ],
)
def test_numbers_read_alike_however_they_are_written(tmp_path, cells):
    assert checked(tmp_path, cells).fingerprint == checked(tmp_path, ["1250.5", "-0.25", "3"]).fingerprint


@pytest.mark.parametrize(
    ("cells", "keys", "first"),
    [
        (["1,250", "2,5", "3"], {}, "1.25"),
        (["1,250", "2.5", "3"], {}, "1250.0"),
        (["1.250", "2,5", "3"], {}, "1250.0"),
        (["1.250", "2.500", "3"], {}, "1.25"),
        (["1,250", "2,500", "3"], {"data.decimal": ","}, "1.25"),
        (["1,250", "2,500", "3"], {"data.decimal": "."}, "1250.0"),
    ],
)
def test_a_mark_before_three_digits_follows_the_other_cells(tmp_path, cells, keys, first):
    found = checked(tmp_path, cells, keys)
    assert found.examples[0]["answer"] == first
    is_noted = any("the mark in" in warning for warning in found.warnings)
    assert is_noted == (not keys and cells[:2] != ["1,250", "2,5"])


@pytest.mark.parametrize(
    "cells", [["3", "1,250", "2,500"], ["2,5", "1.250", "2.5"], ["3,5", *(f"1.{n}" for n in range(250, 270))]]
)
def test_where_they_leave_it_open_it_is_refused(tmp_path, cells):
    with pytest.raises(UserError, match=r"(?s)a\.csv:3: the mark in '1.250'.*data\.decimal"):
        checked(tmp_path, cells)


def test_a_cell_that_is_no_number_is_named(tmp_path):
    found = checked(tmp_path, [*range(60), "n/a", "inf", "1e400", "5 stars", ""])
    assert found.dropped == {"no_number": 4, "no_label": 1}
    assert "In the column 'price', these are no numbers: 'n/a', 'inf', '1e400', '5 stars'." in found.warnings
    assert "Dropped 4 rows with no number: a.csv:62, a.csv:63, a.csv:64, …." in found.warnings


def test_a_total_below_the_numbers_is_pointed_out(tmp_path):
    assert not any("far from" in warning for warning in checked(tmp_path, range(60)).warnings)
    assert checked(tmp_path, [*range(60), sum(range(60))]).warnings[0].startswith("The number at a.csv:62 is so far")


def test_the_column_of_numbers_is_guessed_only_if_it_is_clear(tmp_path):
    rows = [
        (number, text, "north" if number % 2 else "south", price) for number, (text, price) in enumerate(priced(40))
    ]
    file = write_csv(tmp_path / "a.csv", rows, ("id", "advert", "region", "price"))
    assert pipelines.check(file, TASK).columns == {"text": "advert", "label": "price"}
    write_csv(tmp_path / "a.csv", rows, ("rooms", "advert", "region", "price"))
    with pytest.raises(UserError, match=r"(?s)could be the label:.*rooms.*price"):
        pipelines.check(file, TASK)


def test_one_number_for_all_rows_or_a_guard_of_right_answers_is_refused(tmp_path):
    assert "the same number" in checked(tmp_path, [4] * 60).warnings[-1]
    with pytest.raises(UserError, match="right or wrong, which regress lacks"):
        checked(tmp_path, range(60), {"gate.max_broken": 0.1})


def test_the_metrics_of_a_resample_are_scipys_on_its_rows():
    random = np.random.default_rng(0)
    true = random.integers(1, 6, 80).astype(float)
    logits = (true + random.normal(size=80)).round(1)
    counts = random.integers(0, 4, 80)
    task = get_task("regress")
    card = ModelCard("regress", 8, options={"mean": 1.0, "scale": 2.0})
    rows = pa.table({"answer": list(map(str, true))})
    metrics = task.metrics(Targets(options=card.options)).all

    def scores(logits):
        statistics = task.statistics({"logits": logits[:, None]}, rows, card, Targets())
        return {name: metric.compute(statistics, counts.astype(float)) for name, metric in metrics.items()}

    truth, given = true.repeat(counts), (2 * logits + 1).repeat(counts)
    assert scores(logits) == pytest.approx(
        {
            "rmse": np.sqrt(np.mean((truth - given) ** 2)),
            "mae": np.abs(truth - given).mean(),
            "pearson": stats.pearsonr(truth, given)[0],
            "spearman": stats.spearmanr(truth, given)[0],
            "loss": np.mean((truth - given) ** 2) / 4,
        }
    )
    assert (scores(logits * 0)["pearson"], scores(logits * 0)["spearman"]) == (0, 0)


def test_it_learns_and_serves_in_the_users_units(mill):
    rows = priced(500)
    mill.write(rows[60:], header=("text", "price"))
    test = mill.write(rows[:60], "test.csv", header=("text", "price"))
    result = mill.run(TASK | {"data.test": test, "train.epochs": 6, "train.learning_rate": 0.003})

    assert (result.decision, result.comparison.against) == ("promoted", "mean baseline")
    scores = {model: found["rmse"] for model, found in mill.job.load(Evaluation).scoreboard.items()}
    assert scores["challenger"] < 40_000
    assert scores["TF-IDF baseline"] < 0.8 * scores["mean baseline"]
    served = np.array([row["value"] for row in pipelines.predict("reviews", [text for text, _ in rows[:60]])])
    assert np.abs(served - [price for _, price in rows[:60]]).mean() == pytest.approx(result.metrics["mae"], rel=1e-3)
    report = mill.report_file.read_text()
    assert 'alt="predicted against true"' in report
    assert "errors, largest first" in report


def test_a_model_of_pairs_from_elsewhere_gives_its_own_numbers(mill, tiny_model):
    model = AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1)
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    for part in (model, tokenizer):
        part.save_pretrained(mill.folder / "theirs")
    with pytest.raises(UserError, match="task=regress"):
        pipelines.import_model("pairs", mill.folder / "theirs")
    pipelines.import_model("pairs", mill.folder / "theirs", TASK | {"data.text_pair": "second"})
    own = model(**tokenizer("good w1", "bad w2", return_tensors="pt")).logits.item()
    served = pipelines.predict("pairs", [{"text": "good w1", "text_pair": "bad w2"}])
    assert served == [{"value": pytest.approx(own, abs=1e-5)}]
