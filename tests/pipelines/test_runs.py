"""`runs`, `logs` and `cancel` on a laptop. test_local.py cancels a real run."""

import json

import pytest

from support.mill import QUICK
from textmill import pipelines
from textmill.components import finish
from textmill.runtime.errors import UserError


def test_runs_and_logs_say_what_became_of_each_run(mill, command):
    mill.run(job_id="1-trained")
    mill.run(job_id="2-unchanged")
    with pytest.raises(UserError):
        mill.run({"name": "other", "data.text": "review"}, job_id="3-failed")
    mill.snapshot(QUICK, job_id="4-cancelled")
    finish.run("4-cancelled", cancelled=True, interface=2)
    mill.tokenize(QUICK, job_id="5-running")

    assert [(run.id, run.state, run.step, run.decision) for run in pipelines.runs()] == [
        ("5-running", "running", "tokenize", None),
        ("4-cancelled", "cancelled", None, None),
        ("3-failed", "failed", None, None),
        ("2-unchanged", "finished", None, "unchanged"),
        ("1-trained", "finished", None, "promoted"),
    ]
    assert [run["id"] for run in json.loads(command("runs", "reviews", "--limit=3", "--json").out)] == [
        *("5-running", "4-cancelled", "2-unchanged")
    ]
    table = command("runs").out
    assert "version 1 promoted" in table and "failed: snapshot failed: " in table and "running in tokenize" in table

    assert {line.step for line in pipelines.logs("1-trained", step="train")} == {"train"}
    assert command("logs", "1-trained", "--follow").out.count("validation loss") == 3
    assert "Its columns are: text, label" in command("logs", "other").out
    assert pipelines.logs("4-cancelled")[-1].text == "The run was cancelled."
    assert "had already ended: version 1 promoted" in command("cancel", "1-trained").out
    with pytest.raises(UserError, match="Name the profile of its cluster"):
        pipelines.cancel("reviews")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["logs", "../other"], "There is no run '../other'"),
        (["cancel", "reviews"], "add --cluster"),
        (["logs", "reviews", "--step=training"], "The steps are 'snapshot'"),
        (["logs", "reviews", "--follow", "--verbose"], "Give either"),
    ],
)
def test_a_mistake_names_its_cure_and_a_wrong_folder_stays_empty(command, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    refused = command(*arguments)
    assert (refused.code, words in refused.err) == (2, True)
    assert "There are no runs" in command("runs").out
    assert list(tmp_path.iterdir()) == []
