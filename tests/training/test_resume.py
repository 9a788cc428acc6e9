import gc
import json

import pytest
import torch

from support.tiny import make_trainer, save_tiny_model
from textmill.training import trainer as trainer_module
from textmill.training.distributed import restored_share
from textmill.training.state import State


class Saver:
    """Saves the trainer's progress after every step."""

    def __init__(self, folder=None, stop_at=None):
        self.folder, self.stop_at, self.heard = folder, stop_at, []

    def on_step(self, step):
        pass

    def on_log(self, step, values):
        self.heard.append((step, "logged", {name: values[name] for name in ("loss", "grad_norm", "learning_rate")}))

    def maybe_checkpoint(self, step):
        self.heard.append((step, "settled"))
        if self.folder:
            (self.folder / str(step)).mkdir()
            self.trainer.state().save(self.folder / str(step))

    def on_evaluation(self, step, scores, outputs):
        self.heard.append((step, "evaluated", scores["loss"]))
        return step == self.stop_at


@pytest.mark.parametrize(("stop_at", "steps"), [(None, range(1, 9)), (6, [5, 6])], ids=["to the end", "stopped early"])
def test_from_any_step_it_ends_as_if_it_had_never_stopped(tmp_path, monkeypatch, stop_at, steps):
    gc.freeze()
    monkeypatch.setattr(trainer_module, "_CURVE_POINTS", 2)  # so that a point's loss spans a resume
    model = save_tiny_model(tmp_path / "model", hidden_dropout_prob=0.2, attention_probs_dropout_prob=0.2)

    def watched(saver):
        keys = {"max_steps": 8, "batch_size": 10, "micro_batch_size": 4, "learning_rate": 0.01}
        saver.trainer = make_trainer(model, None, saver, freeze_backbone=1.5, **keys)
        return saver

    unbroken = watched(Saver(tmp_path, stop_at))
    unbroken.trainer.train()
    for step in steps:
        resumed = watched(Saver(stop_at=stop_at))
        resumed.trainer.train(State.load(tmp_path / str(step)))
        assert resumed.heard == unbroken.heard[unbroken.heard.index((step, "settled")) + 1 :]
        weights = [saver.trainer.learner.model.state_dict() for saver in (resumed, unbroken)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_state_keeps_its_types_and_holds_tied_weights_once(tmp_path):
    tied = torch.arange(6.0).reshape(2, 3)
    plain = {"groups": [{"betas": (0.9, 0.1 + 0.2), "fused": True, "foreach": None}], 7: {"tensor": "a word"}}
    State.of({"in": tied, "out": tied.detach(), "turned": tied.clone().T, "plain": plain}).save(tmp_path)
    assert json.loads((tmp_path / "state.json").read_text())
    loaded = State.load(tmp_path)
    assert len(loaded.tensors) == 2
    values = loaded.values()
    assert values["plain"] == plain
    assert values["in"].equal(tied) and values["out"].equal(tied) and values["turned"].equal(tied.T)


@pytest.mark.parametrize(
    ("ranks", "summed", "parts"), [(2, True, [2, 4]), (3, True, [2, 2, 2]), (1, True, [6]), (3, False, [3, 3, 3])]
)
def test_other_ranks_take_over_the_same_sum_or_mean(ranks, summed, parts):
    assert [restored_share([2, 4], rank, ranks, summed=summed) for rank in range(ranks)] == parts


def test_dropout_is_on_from_the_first_step_inside_a_wrapper_that_claims_to_be_training(tiny_model):
    trainer, modes = make_trainer(tiny_model, max_steps=1), []
    trainer.model.training = True
    assert trainer.forward.is_packed
    trainer.model.bert.embeddings.register_forward_hook(lambda module, *_: modes.append(module.training))
    trainer.train()
    assert modes == [True, False]
