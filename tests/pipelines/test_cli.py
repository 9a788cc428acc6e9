import json
import os
import subprocess
import sys

import pytest

from support.mill import textmill
from support.rows import make_rows, write_csv
from textmill.tasks.loading import load_config


def test_help_imports_nothing_heavy():
    code = (
        "import sys\nfrom textmill.pipelines.cli import app\n"
        "for words in (['--help'], ['run', '--help']): app(words, standalone_mode=False)\n"
        "print('LOADED', sorted({'torch', 'kfp', 'mlflow', 'transformers', 'pyarrow'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "predict" in output
    assert output.endswith("LOADED []\n")


def test_check_prints_the_contracts_fields(tmp_path):
    rows = [*make_rows(200), make_rows(1)[0], ("", "positive")]
    finished = textmill("check", write_csv(tmp_path / "a.csv", rows, ("review", "mood")), "--json")
    found = json.loads(finished.stdout)
    expected = {"rows": 201, "text": "review", "label": "mood", "labels": {"negative": 101, "positive": 100}}
    assert expected.items() <= found.items()
    assert (found["dropped"], len(found["fingerprint"]), finished.stderr) == ({"no_text": 1}, 64, "")


def test_check_only_warns_of_data_that_cannot_train_and_prints_text_as_text(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("[bold]one\x1b[2J two", "a"), ("three four", "a")])
    finished = textmill("check", path)
    assert finished.returncode == 0
    assert "only one class" in finished.stdout
    assert "[bold]one\\x1b[2J two" in finished.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "missing.csv"], "missing.csv"),
        (["run", "missing.yaml"], "Can't read missing.yaml"),
        (["run", "a.csv", "--set", "train.epoch=1"], "Did you mean train.epochs?"),
        (["run"], "--example sentiment"),
        (["predict", "reviews", "text"], "There are no models"),
        (["predict", "reviews"], "either texts or --file"),
        (["ui"], "There are no runs"),
    ],
)
def test_a_mistake_exits_with_2_and_no_traceback(tmp_path, arguments, words):
    finished = textmill(*arguments, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert words in finished.stderr
    assert "Traceback" not in finished.stderr
    assert not list(tmp_path.iterdir())


def test_init_writes_a_config_that_loads_and_overwrites_nothing(tmp_path):
    write_csv(tmp_path / "shop.csv", make_rows(200), ("review", "mood"))
    assert textmill("init", "shop.csv", cwd=tmp_path).returncode == 0
    config = load_config(tmp_path / "textmill.yaml")
    assert (config.name, config.data.train, config.data.label) == ("shop", str(tmp_path / "shop.csv"), "mood")
    assert textmill("init", cwd=tmp_path).returncode == 2
    assert load_config(tmp_path / "textmill.yaml") == config


def test_json_is_utf8_in_any_locale(tmp_path):
    rows = [(text, label.replace("positive", "très bien")) for text, label in make_rows(60)]
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = textmill("check", write_csv(tmp_path / "rows.csv", rows), "--json", env=ascii_locale, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert "très bien" in json.loads(done.stdout)["labels"]
