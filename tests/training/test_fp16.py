"""Training in fp16 with a scaled loss, as a T4 does. The CPU stands in for it."""

import pytest
import torch

from support.tiny import make_trainer
from textmill.training import loss_scale
from textmill.training import trainer as trainer_module
from textmill.training.state import State
from textmill.training.trainer import Callbacks


class Watcher(Callbacks):
    def __init__(self, folder=None):
        self.folder, self.logged = folder, []

    def on_log(self, step, values):
        self.logged.append(values)

    def maybe_checkpoint(self, step):
        if self.folder and step == 4:
            self.trainer.state().save(self.folder)


@pytest.fixture
def trained(tiny_model, monkeypatch):
    monkeypatch.setattr(trainer_module, "choose_precision", lambda wanted, *_: wanted)

    def trained(precision, steps, watcher=None, checkpoint=None, **keys):
        watcher = watcher or Watcher()
        settings = {"max_steps": steps, "batch_size": 8, "learning_rate": 0.003} | keys
        watcher.trainer = make_trainer(tiny_model, None, watcher, precision=precision, **settings)
        watcher.trainer.train(checkpoint)
        return watcher

    return trained


@pytest.mark.parametrize("max_grad_norm", [0, 0.1])
def test_the_scale_shows_neither_in_the_curves_nor_in_the_optimizer(trained, monkeypatch, max_grad_norm):
    monkeypatch.setattr(loss_scale, "_FIRST_SCALE", 1024.0)
    half, full = (trained(precision, 5, max_grad_norm=max_grad_norm) for precision in ("fp16", "fp32"))
    assert half.trainer.forward.name == "packed, by_row"
    for name in ("loss", "grad_norm"):
        assert [one[name] for one in half.logged] == pytest.approx([one[name] for one in full.logged], rel=0.02)
    moments = [
        torch.cat([state["exp_avg"].flatten() for state in one.trainer.optimizer.state.values()])
        for one in (half, full)
    ]
    assert moments[0].dist(moments[1]) < 0.05 * moments[1].norm()


def test_a_step_that_overflows_changes_no_weight_and_halves_the_scale(trained, tiny_model, monkeypatch):
    monkeypatch.setattr(loss_scale, "_FIRST_SCALE", 2.0**40)
    trainer = trained("fp16", 2, weight_decay=0).trainer
    torch.testing.assert_close(trainer.weights(), make_trainer(tiny_model).weights(), rtol=0, atol=0)
    assert trainer.optimizer.loss_scale.factor == 2.0**38


def test_a_resumed_run_goes_on_with_its_scale(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "_FIRST_SCALE", 2.0**19)
    whole = trained("fp16", 8, Watcher(tmp_path)).trainer
    assert whole.optimizer.loss_scale.factor < 2.0**19
    resumed = trained("fp16", 8, checkpoint=State.load(tmp_path)).trainer
    torch.testing.assert_close(resumed.weights(), whole.weights(), rtol=0, atol=0)
