"""The real command, kfp.local and a process for each step."""

import json
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pandas as pd
import psutil
import pytest

from support.mill import QUICK, textmill
from support.rows import make_rows
from support.servers import free_port, serving, wait_until
from textmill import pipelines

pytestmark = pytest.mark.dag
COMMAND = Path(sys.executable).with_name("textmill")


def test_a_file_becomes_a_model_that_predicts(mill):
    # kfp.local rewrites `python3` in arguments, and a folder named like a library must not shadow it.
    data = mill.write(make_rows(400), "python3 rows.csv")
    (mill.folder / "mlflow.py").write_text("raise SystemExit('imported the wrong mlflow')")
    mill.tokenize({"name": "earlier"})
    finished = textmill("run", mill.config_file, "--set", f"data.train={data}", "--json", cwd=mill.folder)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert (result["status"], result["decision"]) == ("trained", "promoted")
    assert (result["model"], result["cache"]) == ({"name": "reviews", "version": 1}, {"tokenize": "hit"})
    assert result["resumed_from_step"] is None
    assert min(result["metrics"][name] for name in ("accuracy", "precision", "recall", "f1")) > 0.8
    assert Path(result["best"]["uri"], "config.json").is_file()
    assert mill.mlflow.get_run(result["run_id"]).info.status == "FINISHED"
    lines = finished.stderr.splitlines()
    assert len(lines) < 15, finished.stderr
    assert lines[0].startswith("Read 400 rows")
    assert sum("validation loss" in line for line in lines) == 3

    texts = mill.write([("w1 good w2 w3", "7"), ("w4 w5 bad w6", "8")], "new.csv", header=("text", "id"))
    predicted = textmill("predict", "reviews", "--file", texts, "--json")
    assert [row["label"] for row in json.loads(predicted.stdout)] == ["positive", "negative"]
    assert predicted.stderr == ""


def test_a_mistake_that_a_step_finds_exits_with_2(mill):
    finished = textmill("run", mill.config_file, "--set", "data.text=review")
    assert finished.returncode == 2
    assert "Its columns are: text, label" in finished.stderr
    assert len(finished.stderr.splitlines()) <= 4


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, *(pytest.param(one, marks=pytest.mark.cluster) for one in (signal.SIGKILL, "cancel"))]
)
def test_a_stopped_run_saves_and_leaves_no_step_running(mill, number):
    keys = ["train.max_steps=1000000", "train.eval_steps=1000000", "train.checkpoint_minutes=0.01"]
    arguments = [COMMAND, "run", mill.config_file, *(f"--set={key}" for key in keys)]
    mill.tokenize({"name": "earlier"})

    def saved():
        found = (re.search(r"/resume/\w+/step-(\d+)/manifest", key) for key in mill.store.backend.keys("trials"))
        return max((int(match[1]) for match in found if match), default=0)

    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "steps on" in line)
            wait_until(saved, "a checkpoint", 60)
            children = psutil.Process(process.pid).children(recursive=True)
            if number == "cancel":
                assert pipelines.cancel("reviews").state == "cancelled"
                process.wait(30)
        finally:
            process.send_signal(signal.SIGTERM if number == "cancel" else number)
        said = process.stderr.read()
    assert len(children) >= 2
    wait_until(lambda: not any(child.is_running() for child in children), "the steps to end", 30)
    if number != signal.SIGKILL:
        assert process.returncode == 1
        assert f"step {saved():,} is saved" in said
        assert ("The run was cancelled" if number == "cancel" else "Interrupted. Repeat the same command") in said
        assert [run.info.status for run in mill.runs()[1:]] == ["KILLED", "KILLED"]


def test_ui_serves_the_runs_on_loopback_only(mill):
    mill.snapshot()
    port = free_port()
    with serving([COMMAND, "ui", "--port", port], port) as url:
        with urllib.request.urlopen(f"{url}/api/2.0/mlflow/experiments/get-by-name?experiment_name=reviews") as answer:
            assert json.load(answer)["experiment"]["name"] == "reviews"
        listening = [found.laddr for found in psutil.net_connections() if found.status == "LISTEN"]
        assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}
        assert "Choose another with --port" in textmill("ui", "--port", port).stderr


def test_a_frame_is_the_same_data_as_its_file(mill):
    frame = pd.DataFrame(make_rows(100), columns=["text", "label"])
    earlier = mill.run(QUICK | {"data.train": mill.write(make_rows(100))})
    result = pipelines.run(mill.config_file, QUICK | {"data.train": frame})
    assert (result.status, result.model) == ("unchanged", earlier.model)
