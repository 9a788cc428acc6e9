import csv
import json

import datasets
import mlflow
import pandas as pd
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
    empty = {"label": None, "score": None, "probabilities": None}
    assert json.loads(printed.stdout) == [
        found if body else empty for body, found in zip(bodies, expected, strict=True)
    ]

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


def test_frames_are_read_by_column_and_a_null_text_gets_no_answer(mill, command):
    mill.run(QUICK)
    texts = ["w1 good", "w2 bad w3"]
    first, second = pipelines.predict("reviews/1", texts)
    empty = dict.fromkeys(first)
    columns = {"id": ["T-1", "T-2", "T-3"], "text": [texts[0], None, texts[1]]}
    frame = pd.DataFrame(columns, index=[7, 7, 2])
    for rows in (frame, frame["text"], columns["text"], datasets.Dataset.from_dict(columns)):
        assert pipelines.predict("reviews/1", rows) == [first, empty, second]
    assert pipelines.predict("reviews/1", frame[:0]) == []
    with pytest.raises(UserError, match="could be the text"):
        pipelines.predict(
            "reviews/1", pd.DataFrame({"a": ["it came late", "it broke"], "b": ["so sad", "very bad day"]})
        )
    frame.to_json(mill.folder / "new.jsonl", orient="records", lines=True)
    assert command("predict", "reviews/1", "--file", mill.folder / "new.jsonl").out.splitlines()[1] == "(no text)"

    model = mlflow.pyfunc.load_model("models:/reviews/1")
    for rows in (texts, pd.DataFrame(texts), {"text": texts}, frame.dropna()):
        assert model.predict(rows).to_dict("records") == [first, second]
    # MLServer refuses a model with any other number for a column's name.
    assert model.metadata.get_input_schema().input_names() == [0, "text"]
    for rows, words in ((frame, "row 2 is missing"), (pd.DataFrame({"body": texts}), "There is no text")):
        with pytest.raises(mlflow.MlflowException, match=words) as raised:
            model.predict(rows)
        assert raised.value.error_code == "INVALID_PARAMETER_VALUE"
