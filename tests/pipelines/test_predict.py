import csv
import json

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from support.mill import QUICK
from support.rows import make_rows
from textmill import pipelines
from textmill.pipelines.cli import app
from textmill.pipelines.commands import predict as predict_command
from textmill.runtime.errors import UserError


def test_a_file_keeps_its_rows_and_columns_beside_the_predictions(mill, monkeypatch, capsys):
    monkeypatch.setattr(predict_command, "_ROWS_AT_ONCE", 2)
    mill.write(make_rows(400, ("negative", "positive")), header=("body", "label"))
    mill.run({**QUICK, "data.text": "body"})
    header = ("label", "text", "body", "predicted_score")
    bodies = ["w1 good", "=w2 bad", "", "", "great\nw3"]
    source = mill.write([("-1", f"row {n}", body, "mine") for n, body in enumerate(bodies)], "new.csv", header=header)
    expected = pipelines.predict("reviews/1", bodies)

    printed = CliRunner().invoke(app, ["predict", "reviews/1", "--file", source, "--json"], catch_exceptions=False)
    assert json.loads(printed.stdout) == expected

    capsys.readouterr()
    for name in ("out.jsonl", "out.parquet", "out.csv"):
        pipelines.predict_file("reviews/1", source, mill.folder / name)
    assert "no prediction, in 2 rows" in capsys.readouterr().err
    lines = [json.loads(line) for line in (mill.folder / "out.jsonl").read_text().splitlines()]
    assert lines == [
        {
            "label": "-1",
            "text": f"row {number}",
            "body": body or None,
            "predicted_score": "mine",
            "predicted_label": found["label"] if body else None,
            "predicted_score (2)": found["score"] if body else None,
            "predicted_probabilities": found["probabilities"] if body else None,
        }
        for number, (body, found) in enumerate(zip(bodies, expected, strict=True))
    ]
    assert pq.read_table(mill.folder / "out.parquet").to_pylist(maps_as_pydicts="strict") == lines
    with (mill.folder / "out.csv").open(newline="") as file:
        second = list(csv.DictReader(file))[1]
    assert (second["label"], second["body"]) == ("-1", "'=w2 bad")
    assert json.loads(second["predicted_probabilities"]) == expected[1]["probabilities"]

    with pytest.raises(UserError, match="overwrite their own input"):
        pipelines.predict_file("reviews/1", source, source)
