"""What the first release stored, opened by this one."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from mlflow.store.db import utils as database

from support import format_1
from support.mill import Mill
from textmill import pipelines
from textmill.jobs import records
from textmill.jobs.job import read_record
from textmill.runtime.errors import UserError
from textmill.store.entries import file_hashes
from textmill.tasks.card import ModelCard


@pytest.fixture
def old(tmp_path, monkeypatch):
    mill = Mill(tmp_path, tmp_path / "model")
    format_1.unpack(tmp_path)
    monkeypatch.setenv("TEXTMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/home/mlflow.db")
    # As `mlflow db upgrade` does after an upgrade of MLflow.
    database._upgrade_db(engine := database.create_sqlalchemy_engine(uri))
    engine.dispose()
    return mill


def holds(now, then):
    """Whether `now` has all that `then` had."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, abs=1e-5) if isinstance(then, float) else then)


def test_every_record_and_entry_opens(old, tmp_path):
    kinds = {kind.file_stem: kind for kind in records.Record.__subclasses__() if hasattr(kind, "file_stem")}
    keys = list(old.store.backend.keys(""))
    found = [match for key in keys if (match := re.fullmatch(r"jobs/[^/]+/([a-z]+)(-\d+)?\.json", key))]
    assert {match[1] for match in found} >= {"start", "plan", "tokens", "trial", "selection", "evaluation", "result"}
    assert all(read_record(old.store, match[0], kinds[match[1]]) for match in found)
    entries = [key.removesuffix("/manifest.json") for key in keys if key.endswith("/manifest.json")]
    assert {key.split("/")[0] for key in entries} >= {"bases", "snapshots", "lineages", "tokens", "trials", "outputs"}
    assert all(old.store.find_intact(key, tmp_path) for key in entries)


def test_work_goes_on_where_it_stopped(old):
    expected = json.loads((old.folder / "expected.json").read_text())
    assert holds(pipelines.status("reviews").model_dump(mode="json"), expected["status"])
    assert holds(pipelines.predict("reviews", format_1.TEXTS), expected["predictions"])

    unchanged = old.run()
    del expected["result"]["changes"]
    assert holds(unchanged.model_dump(mode="json"), expected["result"] | {"status": "unchanged"})
    judged_again = old.run({"gate.margin": 0.01})
    assert (judged_again.cache, judged_again.best, judged_again.model.version) == (
        {"tokenize": "hit"},
        unchanged.best,
        2,
    )
    resumed = old.run(format_1.INTERRUPTED)
    assert (resumed.resumed_from_step, resumed.model.version) == (format_1.STOPPED_AT, 3)
    assert resumed.champion.version == 2

    assert pipelines.gc(older_than_days=0).freed
    assert pipelines.rollback("reviews").aliases["champion"] == 2
    assert holds(pipelines.predict("reviews", format_1.TEXTS), expected["predictions"])
    assert Path(unchanged.best.uri).is_dir()


@pytest.mark.parametrize("files", ["store.json", "models/*/latest.json", "jobs/*/plan.json", "bases/*/manifest.json"])
def test_what_a_newer_release_stored_is_refused_and_left_alone(old, files):
    for path in Path(old.environment.store).glob(files):
        path.write_text('{"format": 2, "unheard of": true}')
    before = file_hashes(Path(old.environment.store))
    for act in (lambda: pipelines.gc(older_than_days=0), old.snapshot):
        with pytest.raises(UserError, match=r"has format 2, and this textmill reads up to format 1\. Upgrade textmill"):
            act()
    assert before.items() <= file_hashes(Path(old.environment.store)).items()


@pytest.mark.parametrize(
    ("record", "today", "later", "named"),
    [
        ("plan", '"train": {', '"train": {"optimizer": "muon",', "train.optimizer"),
        ("plan", '"task": "classify"', '"task": "rank"', "task rank"),
        ("result", '"status": "trained"', '"status": "distilled"', "status"),
    ],
)
def test_a_newer_releases_key_or_choice_asks_for_an_upgrade_too(old, record, today, later, named):
    for path in Path(old.environment.store).glob(f"jobs/*/{record}.json"):
        path.write_text(path.read_text().replace(today, later))
    before = file_hashes(Path(old.environment.store))
    for act in (lambda: pipelines.gc(older_than_days=0), old.snapshot):
        with pytest.raises(UserError, match=rf"{named}.* Upgrade textmill"):
            act()
    assert before.items() <= file_hashes(Path(old.environment.store)).items()


def test_so_does_a_model_card_with_a_newer_key(tmp_path):
    (tmp_path / "textmill.json").write_text('{"task": "classify", "max_length": 8, "abstain": 0.9}')
    with pytest.raises(UserError, match=r"has 'abstain'.* Upgrade textmill"):
        ModelCard.load(tmp_path)


def test_an_interrupted_trial_resumes_with_another_micro_batch(old):
    assert old.run(format_1.INTERRUPTED | {"train.micro_batch_size": 4}).resumed_from_step == format_1.STOPPED_AT


def test_a_model_that_had_the_old_defaults_stays_unchanged_until_it_asks_for_auto(old):
    for path in Path(old.environment.store).glob("jobs/*/plan.json"):
        plan = json.loads(path.read_text())
        plan["settings"]["train"]["learning_rate"] = 5e-5  # as it was stored for a config without the key
        path.write_text(json.dumps(plan))
    config = yaml.safe_load(old.config_file.read_text())
    del config["train"]["learning_rate"], config["train"]["epochs"]
    old.config_file.write_text(yaml.safe_dump(config))
    assert old.snapshot() == "unchanged"
    assert old.snapshot({"train.learning_rate": "auto"}) != "unchanged"
    assert old.job.load(records.Plan).changes.config == ["train.learning_rate", "train.epochs", "train.patience"]


def test_files_that_only_a_later_release_pins_are_no_reason_to_train(old):
    (old.folder / "model" / "heads.safetensors").write_bytes(b"new")
    assert old.snapshot() == "unchanged"
    with (old.folder / "model" / "config.json").open("a") as config:
        config.write("\n")
    assert old.snapshot() != "unchanged"


def open_home(monkeypatch, home):
    monkeypatch.setenv("TEXTMILL_HOME", str(home))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")


def test_a_moved_home_works_as_before(old, monkeypatch):
    before = pipelines.predict("reviews", format_1.TEXTS)
    moved = (old.folder / "home").rename(old.folder / "new 100% home")
    open_home(monkeypatch, moved)
    assert pipelines.predict("reviews", format_1.TEXTS) == before
    assert Path(old.run().best.uri).is_relative_to(moved)
    assert old.run(format_1.INTERRUPTED).champion.version == 2
    assert not (old.folder / "home").exists()


def test_a_copied_home_leaves_the_original_alone_and_does_without_it(old, monkeypatch):
    original = old.folder / "home"
    before = file_hashes(original)
    open_home(monkeypatch, shutil.copytree(original, old.folder / "copy"))
    old.run(format_1.INTERRUPTED)
    assert file_hashes(original) == before
    shutil.rmtree(original)
    for version in (2, 3):
        assert len(pipelines.predict(f"reviews/{version}", format_1.TEXTS)) == len(format_1.TEXTS)


def test_two_homes_in_one_process_share_nothing(old, monkeypatch):
    open_home(monkeypatch, old.folder / "home")
    assert pipelines.status("reviews").versions
    monkeypatch.setenv("TEXTMILL_HOME", str(old.folder / "empty"))
    with pytest.raises(UserError, match="There are no models"):
        pipelines.status("reviews")
