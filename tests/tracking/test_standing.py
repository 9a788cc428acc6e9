"""What MLflow's pages say of a version after moves by hand, and what they keep of people's own words."""

import pytest

from textmill import pipelines
from textmill.jobs.records import Failure
from textmill.tracking.runs import DESCRIPTION, RUN_DECISION, VERSION, Experiment, Run


def rejected_versions(mill, count):
    """Registers versions, each with a run as the promote step leaves it, and returns the runs' ids."""
    mill.mlflow.create_registered_model("reviews")
    ids = []
    for version in range(1, count + 1):
        run = Experiment(mill.environment, "reviews").open({"try": f"{len(mill.runs())}"}, {})
        mill.mlflow.create_model_version("reviews", str(mill.folder), run.id)
        run.set_tags({VERSION: version, RUN_DECISION: "rejected", DESCRIPTION: "The verdict."})
        run.name_after(version, "rejected")
        run.close("FINISHED")
        ids.append(run.id)
    return ids


def names(mill):
    return [run.info.run_name for run in mill.runs()]


def description(mill, run_id):
    return mill.mlflow.get_run(run_id).data.tags[DESCRIPTION]


def test_a_move_that_is_made_again_in_the_same_words_counts_again(mill):
    rejected_versions(mill, 2)
    for version in (1, 2, 1, 1):
        status = pipelines.promote("reviews", version)
    assert names(mill) == ["v1 promoted", "v2 replaced"]
    assert [len(version.history) for version in status.versions] == [2, 1]
    for _ in range(2):
        pipelines.promote("reviews", 2)
        pipelines.rollback("reviews")
    assert names(mill) == ["v1 restored", "v2 rolled back"]


def test_after_a_move_in_the_ui_the_next_promotion_leaves_one_champion(mill):
    rejected_versions(mill, 3)
    pipelines.promote("reviews", 1)
    pipelines.promote("reviews", 2)
    mill.mlflow.set_registered_model_alias("reviews", "champion", "1")
    pipelines.promote("reviews", 3)
    assert names(mill) == ["v1 replaced", "v2 replaced", "v3 promoted"]


def test_the_runs_of_a_deleted_model_are_not_taken_for_those_of_its_namesake(mill):
    rejected_versions(mill, 1)
    mill.mlflow.delete_registered_model("reviews")
    rejected_versions(mill, 1)
    pipelines.promote("reviews", 1)
    assert names(mill) == ["v1 rejected", "v1 promoted"]


def test_names_and_notes_that_people_gave_stay(mill):
    first, second = rejected_versions(mill, 2)
    pipelines.promote("reviews", 1)
    mill.mlflow.update_run(first, name="v1 best so far")
    mill.mlflow.set_tag(first, DESCRIPTION, f"My note.\n\n{description(mill, first)}")
    long_notes = "word " * 1200 + "The end."
    mill.mlflow.set_tag(second, DESCRIPTION, long_notes)
    history = mill.mlflow.get_registered_model("reviews").description
    mill.mlflow.update_registered_model("reviews", f"Above.\n\n{history}\n\nBelow.")

    pipelines.promote("reviews", 2)
    assert names(mill) == ["v1 best so far", "v2 promoted"]
    lead, *rest = description(mill, first).split("\n\n")
    assert lead.startswith("**Now:** No longer the champion.") and rest == ["My note.", "The verdict."]
    assert description(mill, second) == long_notes
    *notes, heading, history = mill.mlflow.get_registered_model("reviews").description.split("\n\n")
    assert (notes, heading, len(history.splitlines())) == (["Above.", "Below."], "**History**, newest first:", 2)


def test_notes_that_leave_no_room_for_the_history_stay_with_a_warning(mill, capsys):
    rejected_versions(mill, 1)
    mill.mlflow.update_registered_model("reviews", "n" * 4990)
    pipelines.promote("reviews", 1)
    assert mill.mlflow.get_registered_model("reviews").description == "n" * 4990
    assert "no room for its history" in capsys.readouterr().err


def test_a_failures_cause_loses_its_password_before_it_is_escaped(mill):
    (run_id,) = rejected_versions(mill, 1)
    Run(mill.mlflow, run_id).record_failure("No answer from https://bob:hunter2@mlflow.example", "FAILED")
    assert "No answer" in description(mill, run_id) and "hunter2" not in description(mill, run_id)


def test_a_broken_database_stays_the_failure_of_the_step_that_met_it(mill):
    mill.environment.home.mkdir(exist_ok=True)
    (mill.environment.home / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(Exception, match="not a database"):
        mill.run()
    assert mill.job.load(Failure).step == "snapshot"
