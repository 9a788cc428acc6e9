"""Runs the task that docs/new-task.md shows, exactly as the page prints it."""

import ast
import re
import sys
from pathlib import Path

import pytest

from support.rows import make_rows
from textmill import pipelines, tasks

PAGE = (Path(__file__).parent.parent / "docs" / "new-task.md").read_text(encoding="utf-8")
PACKAGE = "textmill.tasks.stars"
RATINGS = {"negative": 1, "neutral": 3, "positive": 5}


@pytest.fixture
def stars(tmp_path, monkeypatch):
    """Install the page's three files as a package under textmill.tasks, and its entry in `TASKS`."""
    files = dict(re.findall(r"```python\n# textmill/tasks/stars/(\S+)\n(.*?)```", PAGE, re.DOTALL))
    assert sorted(files) == ["model.py", "serving.py", "task.py"]
    (tmp_path / "stars").mkdir()
    for name, source in {"__init__.py": "", **files}.items():
        (tmp_path / "stars" / name).write_text(source, encoding="utf-8")
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    entry = re.search(r'^ +"stars": (".*"),$', PAGE, re.MULTILINE)
    monkeypatch.setitem(tasks.TASKS, "stars", ast.literal_eval(entry[1]))
    yield
    for module in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[module]
    vars(tasks).pop("stars", None)


def test_the_example_is_trained_promoted_and_served(stars, mill):
    rows = [(text, RATINGS[label]) for text, label in make_rows(600, list(RATINGS))]
    mill.write([*rows, ("good w1", "many")], header=("text", "rating"))

    result = mill.run({"task": "stars", "train.epochs": 6, "train.learning_rate": 0.003})

    assert result.decision == "promoted"
    assert "against the mean's" in result.reason
    assert result.metrics["mae"] < 0.5
    assert result.metrics["loss"] < 0.5
    assert any("1 row with no text or rating" in warning for warning in result.warnings)
    predictions = pipelines.predict("reviews", ["w1 awful w2 w3", "w1 usual w2 w3", "w1 great w2 w3"])
    assert [prediction["stars"] for prediction in predictions] == pytest.approx([1, 3, 5], abs=0.75)


def test_the_optional_members_exist(stars):
    task = tasks.get_task("stars")
    _, of_task, of_model = PAGE.split("| To | Override on the ")
    for owner, table in [(task, of_task), (task.model_class(), of_model)]:
        last_column = " ".join(line.split("|")[-2] for line in table.splitlines()[1:] if line)
        names = re.findall(r"`(\w+)`", last_column)
        assert names
        assert [name for name in names if not hasattr(owner, name)] == []
