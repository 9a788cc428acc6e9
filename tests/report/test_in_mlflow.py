"""A reviewer's way through the real MLflow UI, as `textmill ui` serves it."""

import functools
import math
import re
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from typer.testing import CliRunner

from support.browser import PANE, Reviewer, cut_off, needs_chromium, open_page, table_rows, unfold
from support.mill import QUICK
from support.reviews import KINDS, LINK
from support.servers import free_port, serving
from textmill import pipelines
from textmill.jobs.records import Selection
from textmill.pipelines.cli.local import commands
from textmill.pipelines.commands.ui import runs_page
from textmill.runtime.errors import UserError
from textmill.tracking.links import run_link

pytestmark = [needs_chromium, pytest.mark.cluster, pytest.mark.dag]

PORT = free_port()


@pytest.fixture(scope="module")
def mill(new_mill):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_USERNAME", "release-team")
        yield new_mill(patch)


@pytest.fixture(scope="module")
def reviewer(mill):
    command = [Path(sys.executable).with_name("textmill"), "ui", "--port", PORT]
    with serving(command, PORT) as address, open_page() as page:
        yield Reviewer(page, address)


@pytest.fixture(scope="module")
def second_run(mill):
    """Gives the run of a poor second version of a kind of model, whose first is the champion."""

    @functools.cache
    def run(kind):
        keys = KINDS[kind](mill.folder) | {"name": kind}
        if mill.run(keys).decision != "promoted":
            pipelines.promote(kind, 1)
        return mill.mlflow.get_run(mill.run(keys | QUICK).run_id)

    return run


def section(frame, heading):
    return frame.locator(f"h3:has-text('{heading}') + table")


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_answers_in_the_readers_order_and_nothing_is_cut_off(reviewer, second_run, kind):
    report = reviewer.open_report(second_run(kind))
    assert report.evaluate("innerWidth") == PANE
    assert report.inner_text("h1") == f"Rejected: {kind} version 2"
    assert report.locator("h2").all_inner_texts() == [
        "What was decided, and why",
        "What got better, and what got worse",
        "What changed in the data",
        "What to do next",
        "Details",
    ]
    reviewer.screenshot(kind, height=2500)
    assert cut_off(report) == []
    drawn = report.eval_on_selector_all("img", "all => all.filter(img => img.naturalWidth).map(img => img.alt)")
    assert {"history", "train loss"} <= set(drawn)
    reviewer.screenshot(f"{kind} unfolded", height=6000)


def test_the_check_for_cut_off_parts_finds_one(reviewer, second_run):
    report = reviewer.open_report(second_run("two_classes"))
    report.evaluate("document.querySelector('.examples td').style.whiteSpace = 'nowrap'")
    assert "nowrap" in cut_off(report)[0]


def test_the_link_of_textmill_ui_opens_the_models_training_runs(mill, reviewer, second_run):
    second_run("two_classes")
    second_run("many_classes")
    reviewer.follow(runs_page(mill.environment, reviewer.address, "two_classes"))
    assert reviewer.sees("v2 rejected") and reviewer.sees("v1 promoted")
    assert reviewer.page.get_by_test_id("experiment-link").inner_text() == "two_classes"
    reviewer.screenshot("runs")

    with pytest.MonkeyPatch.context() as patch:  # where MLflow is a server, it prints the same link
        patch.setenv("MLFLOW_TRACKING_URI", reviewer.address)
        printed = CliRunner().invoke(commands, ["ui", "two_classes"]).output
    assert printed.split()[-1] == runs_page(mill.environment, reviewer.address, "two_classes")

    latest = mill.runs()[-1].info.experiment_id
    assert f"/experiments/{latest}/runs?" in runs_page(mill.environment, reviewer.address, None)
    with pytest.raises(UserError, match=r"no runs of 'two'\. Name one of 'causal_lm'"):
        runs_page(mill.environment, reviewer.address, "two")


def test_broken_rows_have_their_text_and_both_answers_and_a_table_has_them_all(reviewer, second_run):
    run = second_run("two_classes")
    report = reviewer.open_report(run)
    rows = table_rows(section(report, "broke"))
    assert all("shop.example" in row["Text"] and row["Champion (right)"] != row["Challenger"] for row in rows)
    count = int(re.search(r"tables/broken_rows.json, under Artifacts, has all (\d+)", report.inner_text("body"))[1])
    assert count > 15

    reviewer.open_artifact(run, "tables/broken_rows.json")
    reviewer.page.get_by_role("columnheader", name="champion_predicted").wait_for()
    reviewer.screenshot("broken rows")
    assert reviewer.page.get_by_role("cell").first.inner_text().endswith(LINK)
    assert len(mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/tables/broken_rows.json")["data"]) == count


def test_the_worst_classes_stand_beside_the_champions_scores_with_what_they_are_taken_for(reviewer, second_run):
    run = second_run("many_classes")
    report = reviewer.open_report(run)
    weakest = table_rows(section(report, "weakest"))
    answers = pd.read_csv(f"{run.info.artifact_uri}/test_predictions.csv")
    labels = sorted(set(answers.expected))
    new, old = (
        dict(zip(labels, f1_score(answers.expected, given, labels=labels, average=None), strict=True))
        for given in (answers.predicted, answers.champion_predicted)
    )
    assert [row["F1"] for row in weakest] == [f"{score:.2f}" for score in sorted(new.values())[:5]]
    assert [row["Champion"] for row in weakest] == [f"{old[row['Class']]:.2f}" for row in weakest]
    assert any(float(row["Champion"]) > 0 for row in weakest)
    assert all(re.fullmatch(r"balance_\w+ \(\d+\)", row["Most often taken for"]) for row in weakest)

    unfold(report)
    in_matrix = report.locator(".matrix tbody th").all_text_contents()
    assert len(in_matrix) == len(set(in_matrix)) == 12
    assert all(row["Class"].endswith(name[-3:]) for row, name in zip(weakest, in_matrix, strict=False))

    reviewer.open_artifact(run, "tables/classes.json")
    reviewer.page.get_by_role("columnheader", name="champion_f1").wait_for()
    reviewer.screenshot("classes")


def test_a_causal_lms_baselines_are_in_the_models_unit(reviewer, second_run):
    rows = table_rows(reviewer.open_report(second_run("causal_lm")).locator(".scoreboard"))
    assert len(rows) == 3
    bits_per_nat = [float(row["bits_per_byte"]) / float(row["loss"]) for row in rows]
    assert bits_per_nat == pytest.approx([1 / math.log(2)] * 3, rel=1e-3)


def test_runs_and_the_model_show_what_was_done_by_hand(mill, reviewer, second_run):
    run_id = second_run("multi_label").info.run_id
    pipelines.promote("multi_label", 2, "Needed for the <b>new</b> shop.")
    reviewer.open_run(mill.mlflow.get_run(run_id))
    assert reviewer.sees("v2 promoted")
    standing = reviewer.sees("The champion. It was promoted")
    assert re.fullmatch(r"Now: .* by release-team: Needed for the <b>new</b> shop\.", standing)

    pipelines.rollback("multi_label", "Complaints about *refunds*.")
    reviewer.page.reload()
    assert reviewer.sees("v2 rolled back")
    assert reviewer.sees("Not the champion.").endswith("by release-team: Complaints about *refunds*.")
    assert reviewer.sees("Rejected: multi_label version 2.")
    reviewer.screenshot("rolled back")

    reviewer.open("models/multi_label")
    reviewer.sees("Version 1 restored")
    history = reviewer.page.locator("li:has(strong)").all_inner_texts()
    when = r"on \d{4}-\d\d-\d\d at \d\d:\d\d UTC"
    assert [re.sub(when, "WHEN", line) for line in history[:3]] == [
        "Version 1 restored WHEN by release-team: Version 2 was rolled back: Complaints about *refunds*.",
        "Version 2 rolled back WHEN by release-team: Complaints about *refunds*.",
        "Version 2 promoted WHEN by release-team: Needed for the <b>new</b> shop.",
    ]
    assert re.match(f"Version 1 promoted {when} by the gate: ", history[3])
    reviewer.screenshot("model")


def test_a_sweeps_run_has_the_winners_settings_and_marks_it_among_the_trials(mill, reviewer):
    sweep = {"train.learning_rate": [1e-6, 0.01], "train.batch_size": [16]}
    result = mill.run({"name": "swept", "sweep": sweep})
    assert mill.job.load(Selection).trial == 1
    reviewer.open_run(mill.mlflow.get_run(result.run_id))
    assert reviewer.page.get_by_role("row", name=re.compile("^train.learning_rate")).inner_text().split()[-1] == "0.01"
    assert reviewer.sees("★") == "★ learning_rate=0.01"
    assert reviewer.sees("=1e-06") == "learning_rate=1e-06"
    reviewer.screenshot("sweep")


def test_a_broken_file_leaves_a_failed_run_with_the_cause(mill, reviewer):
    (mill.folder / "broken.jsonl").write_text('{"text": "good", "label": "yes"}\n{"text": "bad", "lab\n')
    with pytest.raises(UserError) as raised:
        mill.run({"name": "broken", "data.train": str(mill.folder / "broken.jsonl")})
    run = mill.runs()[-1]
    assert run.info.status == "FAILED"
    reviewer.follow(run_link(reviewer.address, None, run.info.run_id))  # as the webhook has it
    assert " ".join(str(raised.value).split()) in reviewer.sees("broken.jsonl")
    reviewer.screenshot("failed")
