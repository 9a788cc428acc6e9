"""Which config keys enter a trial's key, and that the keys of stored trials never move."""

from dataclasses import replace

import pytest
from pydantic import Field

from textmill.config.schema import Section
from textmill.data.spec import Targets
from textmill.jobs.job import Job
from textmill.jobs.records import PinnedModel, Plan, Snapshot, Tokens
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec, keyed_settings
from textmill.store.entries import Store
from textmill.tasks import get_task

Config = get_task("classify").config
Model = Config.model_fields["model"].annotation
Train = Config.model_fields["train"].annotation
FIXED = {"epochs": 3, "learning_rate": 5e-5}
"""The defaults of format 1."""


class Adapter(Section):
    rank: int = 16


class LaterModel(Model):
    adapter: Adapter | None = None
    seed: int = 0  # format 1 has this name, but under `train`


class LaterTrain(Train):
    budget: float | None = None
    frozen_layers: list[int] = Field(default_factory=list)
    adapter: Adapter = Adapter()


class LaterConfig(Config):
    """The config of a later textmill, which has more keys."""

    model: LaterModel = LaterModel()
    train: LaterTrain = LaterTrain()


def settings_of(keys):
    return {"name": "reviews", "task": "classify", "data": {"train": "rows.csv"}, **keys}


@pytest.fixture
def key_of(tmp_path):
    """Return the key of trial 0 of a job whose data and starting model are always the same."""
    job = Job(Store.open(str(tmp_path)), "job")
    snapshot = Snapshot(
        entry="snapshots/a",
        lineage="lineages/a",
        fingerprint="a",
        digest="a",
        rows={"train": 1000},
        targets=Targets(["no", "yes"], "yes"),
        file_notes=[],
        warnings=[],
        drift=None,
    )

    def key(keys, schema=None):
        plan = Plan(
            settings=settings_of({} if schema else keys),
            base=PinnedModel(name="tiny", revision="abc", entry=None, max_length=16),
            snapshot=snapshot,
            metric="loss",
            nonce="",
            forced=False,
            run_id="run",
            changes=None,
        )
        spec = JobSpec.of(plan)
        if schema:
            spec = replace(spec, config=schema.model_validate(settings_of(keys)))
        return TrialSpec(job, 0, spec, Tokens(entry="tokens/a", cache="miss", truncated=0)).key

    return key


# Commit 26ef846 gave these keys. If one changes, every stored trial of its kind is trained again.
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"train": FIXED}, "fbd1c1c8e770a2d623e1e39e39fdac19"),
        (
            {
                "model": {"freeze_backbone": 1},
                "train": {"seed": 7, "epochs": 3},
                "sweep": {"train.learning_rate": [0.001]},
            },
            "79fd32635d398d1e0ce0194191588f53",
        ),
        ({"task": "seq2seq", "train": FIXED | {"learning_rate": 3e-4}}, "20f548166c4a283f53bcc50d0c922baa"),
        ({"task": "causal-lm"}, "f7139e89cb87e524fdacc8834cc19479"),
        ({"task": "causal-lm", "model": {"scratch": {"n_layer": 2}}}, "6f4cb10577eedcaef48945ae24f96aa3"),
        ({"task": "masked-lm", "train": FIXED}, "536cf1c3fd0d1b3ea858dd84b82cbff5"),
        ({"task": "intent-slot", "train": FIXED}, "f6f4868ad3844348d918fb026148b34b"),
    ],
)
def test_a_trial_has_the_key_that_format_1_gave_it(key_of, keys, expected):
    assert key_of(keys) == f"trials/{expected}"


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"model": {"adapter": None, "seed": 0}},
        {"train": {"budget": None, "frozen_layers": [], "adapter": {"rank": 16}}},
    ],
)
def test_a_new_key_at_its_default_leaves_the_key_as_it_was(key_of, keys):
    assert key_of(keys, LaterConfig) == key_of({})


def test_a_new_key_off_its_default_changes_the_key(key_of):
    changes = [
        {},
        {"model": {"adapter": {}}},
        {"model": {"adapter": {"rank": 8}}},
        {"model": {"seed": 1}},
        {"train": {"budget": 5}},
        {"train": {"budget": 6}},
        {"train": {"frozen_layers": [0]}},
        {"train": {"adapter": {"rank": 8}}},
    ]
    assert len({key_of(keys, LaterConfig) for keys in changes}) == len(changes)


def test_a_new_section_is_keyed_only_by_what_is_off_its_default():
    config = LaterConfig.model_validate(settings_of({"model": {"adapter": {"rank": 16}}}))
    assert keyed_settings(config)["model"]["adapter"] == {}


@pytest.mark.parametrize("keys", [{"train": {"checkpoint_minutes": 1}}, {"gate": {"margin": 0.1}}, {"name": "other"}])
def test_a_key_that_does_not_shape_the_weights_is_left_out(key_of, keys):
    assert key_of(keys) == key_of({})


def test_the_micro_batch_is_left_out_unless_format_1_stored_the_trial(key_of, tmp_path):
    keys = {"train": FIXED | {"micro_batch_size": 4}}
    assert key_of(keys) == key_of({"train": FIXED})
    format_1_key = "trials/155087479abc54f686109864a9b3bb34"  # as commit 26ef846 gave it
    Store.open(str(tmp_path)).backend.write(f"{format_1_key}/trial.json", b"{}")
    assert key_of(keys) == format_1_key


def test_auto_is_keyed_by_what_it_chooses(key_of, monkeypatch):
    chosen = key_of({})
    assert chosen != key_of({"train": FIXED})
    assert chosen != key_of({"train": {"time_limit": 5}})
    monkeypatch.setattr("textmill.config.auto._HEAD_RATE_FACTOR", 10)
    assert key_of({}) != chosen
