"""The gate and the aliases, over weeks of real runs."""

import json
from pathlib import Path

import pytest
import typer
from markupsafe import Markup
from mlflow import MlflowClient

from support.attempts import Killed
from support.kills import kill_after
from support.mill import QUICK, textmill
from support.rows import make_rows
from support.servers import free_port
from textmill import pipelines
from textmill.jobs.records import Trial
from textmill.pipelines.cli.output import print_result
from textmill.runtime.errors import TextmillError, UserError

FLIPPED = {"positive": "negative", "negative": "positive"}
UNGATED = QUICK | {"gate.enabled": False}


def test_four_weeks_and_a_rollback(mill):
    rows = make_rows(500)
    fixed = {
        "data.validation": mill.write(make_rows(60, seed=1), "validation.csv"),
        "data.test": mill.write(make_rows(300, seed=2), "test.csv"),
        "train.max_steps": 80,
    }
    # The first rows lack half of the words that give a label away.
    mill.write([row for row in rows if not {"dull", "broken", "lovely", "solid"} & set(row[0].split())])
    first = mill.run(fixed)
    assert (first.decision, first.comparison.against, first.comparison.other) == ("promoted", "majority baseline", 0.5)
    assert mill.run(fixed).status == "unchanged"

    mill.write(rows)
    better = mill.run(fixed)
    assert (better.decision, better.comparison.other) == ("promoted", first.metrics["f1"])
    assert mill.aliases() == {"champion": 2, "previous": 1}

    mill.write([(text, FLIPPED[label] if number % 4 < 2 else label) for number, (text, label) in enumerate(rows)])
    assert mill.run(fixed).decision == "rejected"
    assert mill.aliases() == {"champion": 2, "previous": 1, "challenger": 3}

    status = json.loads(textmill("rollback", "reviews", "--reason", "Complaints.", "--json").stdout)
    assert status["aliases"] == mill.aliases() == {"champion": 1, "challenger": 3}
    assert [version["decision"] for version in status["versions"]] == ["restored", "rolled back", "rejected"]
    assert [line.split(":")[0] for _, line in status["versions"][1]["history"]] == ["promoted", "rolled back"]
    assert status["versions"][1]["reason"] == "Complaints."
    assert status["versions"][2]["fingerprint"] == pipelines.check(mill.config_file).fingerprint
    with pytest.raises(UserError, match="no previous champion"):
        pipelines.rollback("reviews")

    mill.write(rows)
    again = mill.run(fixed)
    assert (again.model.version, again.decision, mill.aliases()["champion"]) == (2, "rejected", 1)
    assert pipelines.promote("reviews", 2, "Complaints were unfounded.").aliases == {"champion": 2, "previous": 1}
    shown = textmill("status", "reviews").stdout
    assert "is version 2, less than a day old" in shown
    assert "Latest: version 2 promoted: Complaints were unfounded." in shown


def test_a_stale_champion_shows_and_a_changed_gate_judges_the_same_version_again(mill, monkeypatch):
    mill.run()
    assert mill.run({"train.seed": 1}).champion.inconclusive_in_a_row == 1
    mill.write(make_rows(600))
    tie = mill.run()
    assert (tie.decision, tie.champion.version, tie.champion.inconclusive_in_a_row) == ("inconclusive", 1, 2)
    assert 0 < tie.champion.new_rows < tie.rows["test"]
    assert tie.champion.on_new_rows == {"challenger": 1, "champion": 1}

    monkeypatch.setattr("textmill.steps.train.runner.run_trial", lambda *_, **__: pytest.fail("trained again"))
    floored = mill.run({"gate.on_inconclusive": "promote", "gate.floors": {"loss": 0}})
    assert (floored.model.version, floored.decision, "misses its floor" in floored.reason) == (3, "rejected", True)
    lenient = mill.run({"gate.on_inconclusive": "promote"})
    assert (lenient.model.version, lenient.decision) == (3, "promoted")
    assert mill.run({"gate.margin": 0.01}).reason == "It is the champion already."
    assert mill.aliases() == {"champion": 3, "previous": 1}
    assert pipelines.status("reviews").versions[2].reason == lenient.reason
    assert len(mill.mlflow.get_metric_history(mill.runs()[-1].info.run_id, "validation/f1")) == 3


def test_a_first_model_that_learnt_nothing_is_not_promoted_unless_the_gate_is_off(mill):
    mill.write([(f"unknown{number}", ["negative", "positive"][number % 2]) for number in range(400)])
    assert mill.run(QUICK | {"gate.on_inconclusive": "promote"}).decision == "rejected"
    assert mill.aliases() == {"challenger": 1}
    assert mill.run(UNGATED).decision == "promoted"
    assert mill.aliases() == {"champion": 1}


def test_rows_that_the_champion_trained_on_are_left_out_even_without_its_store(mill, tmp_path, monkeypatch):
    mill.run({"data.test": mill.write(make_rows(40, seed=1), "test.csv")})
    monkeypatch.setenv("TEXTMILL_STORE", str(tmp_path / "another store"))
    result = mill.run(QUICK | {"data.test": mill.write(make_rows(30) + make_rows(50, seed=2), "test.csv")})
    assert (result.rows["test"], result.champion.rows_left_out, result.comparison.rows) == (80, 30, 50)
    with pytest.raises(TextmillError, match="every test row was trained on"):
        mill.run(QUICK | {"data.test": mill.write(make_rows(30), "test.csv")})


def test_each_model_is_scored_with_its_own_tokenizer_labels_and_threshold(mill, tmp_path):
    from support.rows import WORDS
    from support.tiny import save_tiny_model

    test = {"data.test": mill.write(make_rows(90, ["negative", "neutral", "positive"], 1), "test.csv")}
    first = mill.run(test | {"select.threshold": 0.999999})
    mill.write(make_rows(600, ["negative", "neutral", "positive"]))
    other = save_tiny_model(tmp_path / "other", WORDS[::-1])
    second = mill.run(test | {"model.name": other, "gate.metric": "accuracy"})
    assert second.comparison.other == first.metrics["accuracy"] == pytest.approx(1 / 3)
    assert second.decision == "promoted"


def test_a_champion_that_cannot_be_loaded_or_compared_is_never_a_free_promotion(mill):
    mill.run(UNGATED)
    mill.write([(text, label[:3]) for text, label in make_rows(400)])
    with pytest.raises(TextmillError, match="its labels are 'negative', 'positive', while the data's are 'neg', 'pos'"):
        mill.run(QUICK)
    mill.write(make_rows(400))
    folder = Path(mill.mlflow.get_model_version_download_uri("reviews", "1").removeprefix("file://"))
    (folder / "artifacts" / "model" / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(TextmillError, match=r"(?s)can't be loaded.*gate\.enabled=false"):
        mill.run()
    (folder / "artifacts" / "model" / "profile.json").unlink()
    with pytest.raises(TextmillError, match="can't be loaded"):
        mill.snapshot()
    assert mill.aliases() == {"champion": 1}
    assert mill.run({"gate.enabled": False}).decision == "promoted"


def test_a_model_is_compared_again_if_the_champion_changed_meanwhile(mill):
    mill.run(UNGATED)
    mill.run(UNGATED | {"train.seed": 1})
    result = mill.run(before_promote=lambda: pipelines.rollback("reviews"))
    assert (result.model.version, result.champion.version, result.decision) == (3, 1, "promoted")
    assert mill.aliases() == {"champion": 3, "previous": 1}
    assert mill.mlflow.get_run(result.run_id).data.metrics["champion/f1"] == result.comparison.other
    pipelines.rollback("reviews")
    earlier = mill.run()
    assert (earlier.status, earlier.model.version, earlier.decision) == ("unchanged", 3, "rejected")


def test_a_sweep_shares_tokens_outlives_a_diverged_trial_and_picks_the_best(mill):
    result = mill.run({"sweep": {"train.learning_rate": [1e30, 1e-6, 0.01], "train.batch_size": [16]}})
    assert (result.best.trial, result.decision) == (2, "promoted")
    parent, *trials = mill.runs()
    assert [run.info.status for run in (parent, *trials)] == ["FINISHED", "FAILED", "FINISHED", "FINISHED"]
    assert [run.data.params["train.learning_rate"] for run in trials] == ["1e+30", "1e-06", "0.01"]
    assert "the loss became" in mill.job.load(Trial, 0).failure
    assert sum(key.endswith("manifest.json") for key in mill.store.backend.keys("tokens")) == 1


def test_the_webhook_hears_of_verdicts_and_failures_and_can_fail_harmlessly(mill, webhook, monkeypatch, capsys):
    mill.run(UNGATED, job_id="retried")
    result = mill.run(UNGATED, job_id="retried")
    assert mill.run(UNGATED).status == "unchanged"
    with pytest.raises(UserError):
        mill.run({"data.text": "absent"})
    heard = webhook.events
    assert [(message["event"], message["name"]) for message in heard] == [
        ("promoted", "reviews"),
        ("failed", "reviews"),
    ]
    assert heard[0]["result"]["model"]["version"] == 1
    assert "absent" in heard[1]["failure"]
    assert heard[1]["text"].endswith(heard[1]["url"]) and f"/runs/{mill.runs()[-1].info.run_id}?" in heard[1]["url"]

    # The webhook, KFP's artifact, the report and the terminal open with the same lines, and have the same link.
    *lines, link = heard[0]["text"].splitlines()
    assert lines[:2] == ["Promoted: reviews version 1", result.reason]
    assert lines[2].startswith("Warning: The model is worse than the TF-IDF baseline")
    assert link == heard[0]["url"] and f"/runs/{result.run_id}?" in link
    assert (mill.kfp_model.metadata["verdict"], mill.kfp_model.metadata["review"]) == ("\n".join(lines), link)
    report = mill.report_file.read_text()
    assert Markup(report.partition("<body>")[2]).striptags().startswith(" ".join(lines)) and link in report
    capsys.readouterr()
    print_result(result, as_json=False, require_promotion=False)
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.startswith(" ".join(lines)) and link in printed

    monkeypatch.setenv("TEXTMILL_WEBHOOK_URL", f"http://127.0.0.1:{free_port()}/secret-path")
    assert mill.run(UNGATED | {"gate.margin": 0.1}).status == "trained"
    log = capsys.readouterr().err
    assert "was not told" in log
    assert "secret-path" not in log


def test_a_winner_waits_for_approval(mill, webhook, monkeypatch, capsys):
    keys = UNGATED | {"gate.approval": True}
    result = mill.run(keys)
    assert (result.decision, mill.aliases()) == ("pending", {"challenger": 1})
    assert mill.runs()[0].info.run_name == "v1 pending"
    assert "textmill promote reviews 1" in mill.report_file.read_text()
    with pytest.raises(typer.Exit) as stop:
        print_result(result, as_json=False, require_promotion=True)
    assert stop.value.exit_code == 3 and "Approve:  textmill promote reviews 1" in capsys.readouterr().out
    assert (mill.run(keys).decision, pipelines.status("reviews").pending) == ("pending", [1])

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "reviewer")
    status = pipelines.promote("reviews", 1, "Read the report.")
    assert (status.aliases, status.pending, status.warnings) == ({"champion": 1}, [], [])
    assert "by reviewer: Read the report" in mill.mlflow.get_registered_model("reviews").description
    assert mill.runs()[0].info.run_name == "v1 promoted"
    assert mill.run(keys).decision == "promoted"
    assert [(event["event"], event["version"], event["model_uri"], event["by"]) for event in webhook.events] == [
        ("pending", 1, None, None),
        ("promoted", 1, "models:/reviews/1", "reviewer"),
    ]

    # Judging the champion again asks for no second approval.
    assert mill.run(keys | {"gate.margin": 0.1}).decision == "promoted"
    assert webhook.moves[2:] == [("promoted", None, None)]


def test_approving_warns_if_the_champion_has_changed_since_the_verdict(mill, capsys):
    mill.run(UNGATED)
    for seed in (2, 3):
        keys = UNGATED | {"gate.approval": True, "train.seed": seed}
        assert mill.run(keys).decision == "pending"
    assert (mill.aliases()["champion"], pipelines.status("reviews").pending) == (1, [2, 3])
    status = pipelines.promote("reviews", 2)
    assert (status.warnings, status.pending, status.versions[1].reason) == ([], [], "Approved.")

    status = pipelines.promote("reviews", 3)
    (warning,) = status.warnings
    assert "won against version 1, and was never compared with version 2" in warning
    assert warning in capsys.readouterr().err and status.aliases["champion"] == 3
    pipelines.rollback("reviews")
    assert mill.run(keys).decision == "rejected"


def test_a_loser_is_not_offered_for_approval(mill):
    result = mill.run(QUICK | {"gate.approval": True, "gate.floors": {"loss": 0}})
    assert (result.decision, pipelines.status("reviews").pending) == ("rejected", [])


def test_a_run_that_is_killed_as_the_alias_moves_is_told_by_the_next_one(mill, webhook):
    job = mill.evaluate(mill.select(UNGATED))
    with kill_after(MlflowClient, ["set_registered_model_alias"]), pytest.raises(Killed):
        mill.promote(job)
    assert (mill.aliases(), webhook.events) == ({"champion": 1}, [])
    with pytest.raises(UserError):
        mill.run({"data.text": "absent"})
    assert webhook.moves == [("promoted", None, 1), ("failed", None, None)]


def test_a_verdict_that_the_webhook_missed_goes_out_whole_with_the_next_unchanged_run(mill, webhook):
    keys = QUICK | {"gate.floors": {"loss": 0}}
    webhook.status_for = lambda event: 503
    result = mill.run(keys)
    webhook.status_for = lambda event: 204
    assert mill.run(keys).status == "unchanged"
    (event,) = webhook.events
    assert (event["event"], event["result"]) == ("rejected", result.model_dump(mode="json", exclude={"format"}))


def test_a_verdict_waits_for_the_webhook_and_names_no_champion_that_it_did_not_move(mill, webhook, monkeypatch):
    keys = QUICK | {"gate.enabled": False}
    mill.run(keys)
    with monkeypatch.context() as elsewhere:
        elsewhere.delenv("TEXTMILL_WEBHOOK_URL")
        assert mill.run(keys | {"gate.margin": 0.01}).model.version == 1
    pipelines.status("reviews")
    assert webhook.moves == [("promoted", None, 1), ("promoted", None, None)]
    assert webhook.events[1]["model_uri"] is None
