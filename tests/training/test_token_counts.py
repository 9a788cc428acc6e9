import json
import math

import pytest
import torch

from support.rows import make_rows
from textmill.jobs.records import Trial
from textmill.training.token_counts import TokenCounts


def test_batches_are_weighted_by_their_tokens():
    counts = TokenCounts(torch.device("cpu"))
    for loss, predicted, tokens, seconds in [(4.0, 1, 10, 1.0), (1.0, 9, 90, 3.0)]:
        counts.add_batch(torch.tensor(loss * predicted), predicted, tokens)
        counts.add_seconds(seconds)
    expected = {
        "batch_perplexity": math.e,
        "perplexity": math.exp(13 / 10),
        "batch_tokens_per_second": 30,
        "tokens_per_second": 25,
    }
    own = {f"rank0_{name}": value for name, value in expected.items()}
    assert counts.report() == pytest.approx({"batches": 2, **expected, **own})


@pytest.mark.dag
def test_two_processes_report_the_perplexity_of_one(mill, tiny_model, monkeypatch, capfd):
    (mill.folder / "notes.txt").write_text("\n".join(text for text, _ in make_rows(200)))
    keys = {
        "task": "masked-lm",
        "data.train": mill.folder / "notes.txt",
        "train.max_steps": 5,
        "train.batch_size": 7,
        "train.learning_rate": 0.001,
        "report.observer": True,
    }

    def curves(processes):
        monkeypatch.setenv("TEXTMILL_PROCESSES", str(processes))
        mill.select(keys, force=processes == 1)
        points = mill.job.load(Trial, 0).curves
        names = {name for point in points for name in point.values}
        return {name: [point.values[name] for point in points if name in point.values] for name in names}

    two = curves(2)
    lines = [line for line in capfd.readouterr().err.splitlines() if line.startswith("PyTorchObserver ")]
    one = curves(1)
    for name in ("train/batch_perplexity", "train/perplexity", "validation/perplexity"):
        assert two[name] == pytest.approx(one[name], rel=1e-4)
    assert one["train/batch_perplexity"] == pytest.approx([math.exp(loss) for loss in one["train/loss"]], rel=1e-4)
    assert one["train/rank0_perplexity"] == one["train/perplexity"]
    assert two["train/rank0_perplexity"] != pytest.approx(two["train/perplexity"], rel=1e-4)
    assert two["train/batches"] == [1, 2, 3, 4, 5]
    assert [json.loads(line.partition(" ")[2]) for line in lines] == [
        {"type": "MLM", "metric": "tps", "unit": "token/sec", "value": f"{speed:.2f}"}
        for speed in two["train/tokens_per_second"]
    ]
    assert "train/rank0_batch_tokens_per_second" in mill.runs()[1].data.metrics
