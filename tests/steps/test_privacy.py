"""With `report.examples: false`, no cell leaves the store's own copy of the data."""

import json

import pyarrow.parquet as pq
import pytest

from support.mill import QUICK
from support.rows import make_rows
from textmill.jobs.records import Failure, Plan
from textmill.runtime.errors import TextmillError
from textmill.steps import snapshot

HIDDEN = {**QUICK, "report.examples": False}
ROWS = [(f"Hushed {text}", label) for text, label in make_rows(200)]


def leaks(mill, capfd):
    """Where a cell shows: in the output, MLflow, KFP's artifacts, a log or a failure. Labels may be casefolded."""
    store = mill.folder / "home" / "store"
    files = [path for folder in ("home", "kfp") for path in (mill.folder / folder).rglob("*") if path.is_file()]
    outside = [path for path in files if store not in path.parents or {"logs", "failure.json"} & set(path.parts)]
    assert any("logs" in path.parts for path in outside)
    texts = {path.name: path.read_bytes() for path in outside if b"hushed " in path.read_bytes().lower()}
    return [*texts, *(["output"] if "hushed " in "".join(capfd.readouterr()).lower() else [])]


def test_warnings_figures_and_artifacts(mill, capfd):
    mill.copy_files = True
    lines = [("Hushed first", "unsure"), *((f"{text} café", label) for text, label in ROWS[:150])]
    mill.data_file.write_bytes("".join(f"{text},{label}\n" for text, label in lines).encode("cp1252"))
    test = [(*row, "Hushed shop") for row in ROWS[150:]] + [("positive", "Hushed slipped", "Hushed place")]
    mill.write(test, "test.csv", header=("text", "label", "shop"))
    keys = {"data.test": mill.folder / "test.csv", "data.slices": ["shop"], "data.text": 0, "data.label": 1}

    result = mill.run(HIDDEN | keys)
    assert any("Only the test split has <1 hidden value>" in warning for warning in result.warnings)
    assert "Hushed" not in result.model_dump_json()
    assert leaks(mill, capfd) == []
    assert not (mill.folder / "kfp" / "dataset").exists()

    mill.run(QUICK | keys | {"name": "open"})
    assert {"evaluation.json", "report.html", "profile.json", "output"} <= set(leaks(mill, capfd))


def test_a_text_in_the_label_cell_of_a_held_out_row(mill, capfd):
    mill.write(ROWS)
    mill.snapshot()
    held_out = pq.read_table(mill.store.fetch(mill.job.load(Plan).snapshot.entry, mill.folder) / "test.parquet")
    mill.write([*ROWS, (held_out["text"][0].as_py(), "Hushed slipped")])
    assert any("<1 hidden value>" in warning for warning in mill.run(HIDDEN).warnings)
    assert leaks(mill, capfd) == []


def jsonl(**columns):
    return "".join(json.dumps({"text": text, "label": label, **columns}) + "\n" for text, label in ROWS)


BAD_FILES = {
    "two texts": ("classify", "a,b,label\n" + "".join(f"{text},{text} too,{label}\n" for text, label in ROWS)),
    "no header": ("classify", "".join(f"{text},{text} too\n" for text, _ in ROWS)),
    "texts as keys": ("classify", json.dumps(dict(ROWS))),
    "one class": ("classify", jsonl(label="Hushed class")),
    "a broken list": ("classify", jsonl(label=["a", "b"]) + jsonl(label='["Hushed label"')),
    "a bad weight": ("intent-slot", jsonl(slots=[], doc_weight="Hushed weight")),
}


@pytest.mark.parametrize(("task", "content"), BAD_FILES.values(), ids=BAD_FILES)
def test_errors(mill, capfd, task, content):
    mill.data_file.write_text(content)
    with pytest.raises(TextmillError, match="hidden"):
        mill.run(HIDDEN | {"task": task})
    assert leaks(mill, capfd) == []
    with pytest.raises(TextmillError, match="Hushed"):
        mill.run(QUICK | {"task": task})


def test_a_librarys_own_error(mill, capfd, monkeypatch):
    text = ROWS[0][0]
    monkeypatch.setattr(snapshot, "profile_of", lambda *_: int(text))
    with pytest.raises(
        TextmillError, match=r"ValueError: invalid literal for int\(\) with base 10: <hidden>"
    ) as raised:
        mill.run(HIDDEN)
    assert raised.value.__suppress_context__
    assert "in store_snapshot" in mill.job.load(Failure).traceback
    assert leaks(mill, capfd) == []
