"""When a run is skipped, and when drift stops it."""

import os
import shutil
import subprocess
import sys

import pytest

from support.mill import QUICK
from support.rows import make_rows
from support.tiny import save_tiny_model
from textmill.config.parameters import config_parameter
from textmill.jobs.records import Plan, Result
from textmill.runtime.errors import UserError
from textmill.tasks.loading import load_config

ROWS = make_rows(400)


@pytest.mark.xdist_group("after a completed run")
class TestAfterACompletedRun:
    """None of these completes another run, so they can share the first."""

    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls, new_mill):
        with pytest.MonkeyPatch.context() as patch:
            mill = new_mill(patch)
            mill.first = mill.run()
            yield mill

    @pytest.fixture
    def mill(self, trained):
        trained.write(ROWS)
        return trained

    def changes(self, mill, overrides=(), **options):
        assert mill.snapshot(overrides, **options) != "unchanged"
        return mill.job.load(Plan).changes

    def test_nothing_changed_gives_the_earlier_result_and_no_new_run(self, mill):
        runs, result = len(mill.runs()), mill.run()
        assert result.status == "unchanged"
        assert result.model_copy(update={"status": "trained", "changes": None}) == mill.first
        assert (len(mill.runs()), len(mill.mlflow.search_model_versions())) == (runs, 1)

    def test_a_sorted_moved_or_converted_file_is_unchanged(self, mill, tiny_model, tmp_path):
        (tmp_path / "moved.tsv").write_text("".join(f"{label}\t{text}\n" for text, label in sorted(ROWS)))
        keys = {"data.train": tmp_path / "moved.tsv", "model.name": shutil.copytree(tiny_model, tmp_path / "copy")}
        assert mill.snapshot(keys) == "unchanged"

    def test_it_imports_no_torch(self, mill):
        code = (
            "import sys; from textmill.components import finish, snapshot\n"
            "print(snapshot.snapshot(sys.argv[1], 'quiet'), finish.run('quiet', cancelled=False, interface=1))\n"
            "import textmill.pipelines.cli.output, textmill.pipelines.local, textmill.pipelines.local.dag_process\n"
            "print(sorted({'torch', 'transformers', 'sklearn'} & set(sys.modules)))"
        )
        arguments = [sys.executable, "-c", code, config_parameter(load_config(mill.config_file))]
        assert subprocess.run(arguments, stdout=subprocess.PIPE, text=True).stdout == "unchanged None\n[]\n"

    def test_a_file_overwritten_with_the_same_size_and_time_retrains(self, mill):
        before = mill.data_file.stat()
        mill.write([(ROWS[0][0], "positive"), *ROWS[1:]])
        os.utime(mill.data_file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (mill.data_file.stat().st_size, mill.data_file.stat().st_mtime) == (before.st_size, before.st_mtime)
        changes = self.changes(mill)
        assert (changes.rows_added, changes.rows_removed, changes.config) == (1, 1, [])

    def test_it_says_what_changed(self, mill, tmp_path):
        mill.write(make_rows(430)[10:])
        other = save_tiny_model(tmp_path / "other", intermediate_size=32)
        changes = self.changes(mill, {"train.epochs": 4, "model.name": other})
        assert str(changes).startswith("30 rows added; 10 rows removed; model.name, train.epochs; model revision ")

    def test_a_run_that_did_not_complete_does_not_count(self, mill):
        for _ in range(2):
            assert self.changes(mill, {"train.epochs": 4}).config == ["train.epochs"]

    def test_min_new_rows_waits_for_rows_and_for_nothing_else(self, mill):
        mill.write(make_rows(420))
        assert mill.snapshot({"data.min_new_rows": 21}) == "unchanged"
        assert mill.job.load(Result).changes.rows_added == 20
        assert self.changes(mill, {"data.min_new_rows": 20}).rows_added == 20
        assert self.changes(mill, {"data.min_new_rows": 21, "train.seed": 1}).rows_added == 20

    def test_min_new_rows_does_not_hide_rows_that_vanish(self, mill):
        mill.write(ROWS[:200])
        assert self.changes(mill, {"data.min_new_rows": 50}).rows_removed == 200

    def test_another_mlflow_has_no_last_run(self, mill, empty_database, tmp_path, monkeypatch):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_database, tmp_path)}")
        assert self.changes(mill) is None

    def test_drift_is_measured_against_the_champions_data_and_only_warns(self, mill):
        mill.write(
            [(f"{text} {text}", label) for text, label in make_rows(300, ["positive", "neutral"], 1)] + ROWS[1::4]
        )
        self.changes(mill)
        snapshot = mill.job.load(Plan).snapshot
        drift = snapshot.drift
        assert (drift.rows, drift.rows_lost, drift.class_shift) == ((400, 400), 0.75, 0.5)
        assert (drift.new_labels, drift.vanished_labels) == (["neutral"], ["negative"])
        assert drift.median_characters[1] > 1.5 * drift.median_characters[0]
        assert sum(warning.startswith("Drift") for warning in snapshot.warnings) == 5

    @pytest.mark.parametrize(
        ("rows", "key", "limit"),
        [
            (ROWS[:199], "drift.max_rows_lost", 0.5),
            (ROWS + make_rows(400, ["positive"], 1), "drift.max_class_shift", 0.2),
            ([(text * 3, label) for text, label in ROWS], "drift.max_length_ratio", 2),
            (ROWS + make_rows(1, ["neutral"], 1), "drift.new_labels", "stop"),
            (make_rows(400, ["neutral", "positive"]), "drift.vanished_labels", "stop"),
        ],
    )
    def test_a_drift_limit_stops_the_run_before_it_trains(self, mill, rows, key, limit):
        assert mill.snapshot({key: limit}) == "unchanged"
        mill.write(rows)
        with pytest.raises(UserError, match=f"(?s)Nothing was trained.*relax {key}"):
            mill.run({key: limit})
        stopped = mill.runs()[-1]
        assert (stopped.info.status, "drifted" in stopped.data.tags["failure"]) == ("FAILED", True)


def test_force_trains_afresh_and_later_runs_build_on_that(mill):
    first, forced = mill.run(QUICK), mill.run(QUICK, force=True)
    assert (forced.status, forced.model.version) == ("trained", 2)
    assert forced.best.uri != first.best.uri
    assert mill.run(QUICK).status == "unchanged"
    assert mill.run(QUICK | {"gate.margin": 0.1}).model.version == 2
