import json

import pytest

from textmill.config.overrides import apply_overrides
from textmill.config.parameters import config_parameter
from textmill.config.sweep import trial_config
from textmill.runtime.errors import UserError
from textmill.tasks.loading import checked_config, load_config


def configured(**keys):
    return load_config("book.txt", {"task": "causal-lm", **{key.replace("__", "."): keys[key] for key in keys}})


def test_the_defaults_from_scratch_survive_every_round_trip():
    config = configured(train__seed=1)
    sent = checked_config(json.loads(config_parameter(config)), "sent")
    stored = type(config).model_validate(config.model_dump(mode="json"))
    for found in (config, sent, stored, trial_config(sent, {"train.seed": 2}), trial_config(stored, {})):
        train, shape = found.train, found.model.shape
        assert (train.batch_size, train.max_steps, train.learning_rate) == (64, 2500, 1e-3)
        assert (train.decay, train.floor, train.betas) == ("cosine", 0.1, (0.9, 0.99))
        assert (shape.n_layer, shape.n_head, shape.n_embd, found.model.scratch_length()) == (6, 6, 384, 256)


def test_a_later_override_displaces_them():
    sent = json.loads(config_parameter(configured()))
    tuned = checked_config(apply_overrides(sent, {"model.name": "distilbert/distilgpt2"}), "sent")
    assert (tuned.train.learning_rate, tuned.train.max_steps, tuned.model.scratch_length()) == ("auto", None, None)
    assert type(tuned).model_validate(tuned.model_dump(mode="json")).model == tuned.model
    assert checked_config(apply_overrides(sent, {"train.epochs": 2}), "sent").train.max_steps is None
    assert configured(sweep={"train.epochs": [1, 2]}).train.max_steps is None


def test_the_batch_size_is_unrelated_to_the_width():
    assert configured(train__batch_size=7, model__scratch={"n_embd": 30, "n_head": 5}).train.batch_size == 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(({f"model__scratch__{key}": 0}, f"{key} should be greater") for key in ("n_layer", "n_head", "n_embd")),
        ({"model__scratch__block_size": -1}, "block_size should be greater"),
        ({"model__scratch__n_head": 5}, "divisible by n_head, and has 384 and 5"),
        ({"model__scratch__n_layers": 2}, "Did you mean model.scratch.n_layer"),
        ({"model__scratch__n_layer": 2, "model__name": "gpt2"}, "both a name and scratch"),
        ({"model__max_length": 64}, "scratch.block_size"),
        ({"model__freeze_backbone": True}, "freeze_backbone"),
        ({"data__max_train_rows": 5}, "data.max_train_rows can't sample a running text"),
        ({"data__max_eval_rows": 5}, "data.max_eval_rows can't sample a running text"),
        ({"data__slices": ["author"]}, "data.slices has no meaning"),
        ({"data__group": 0}, "data.group has no meaning"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        configured(**keys)
