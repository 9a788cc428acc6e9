import sys

import numpy as np
import pytest
import torch

from support.tiny import make_trainer
from textmill.runtime.errors import UserError
from textmill.training import backpropagation

STEP = np.arange(24)


def step(trainer):
    trainer.model.zero_grad()
    loss = trainer.compute_gradients(trainer.model, STEP)
    return loss, {name: weight.grad for name, weight in trainer.model.named_parameters()}


def watch(trainer, most_rows=24):
    """The rows of each pass. More than `most_rows` run out of memory in the middle of the backward pass."""
    sizes = []

    def note(module, inputs, output):
        def fail(gradient):
            raise torch.OutOfMemoryError

        sizes.append(len(output))
        if len(output) > most_rows:
            inputs[0].register_hook(fail)

    trainer.model.classifier.register_forward_hook(note)
    return sizes


def test_running_out_of_memory_halves_the_pass_and_leaves_the_gradient(tiny_model, capsys):
    trainer = make_trainer(tiny_model)
    whole, sizes = step(trainer), watch(trainer, most_rows=7)
    torch.testing.assert_close(step(trainer), whole)
    step(trainer)
    assert sizes == [24, 12, *[6] * 8]
    assert "Out of memory. Going on with 6 rows in a pass" in "".join(capsys.readouterr())


def test_under_ddp_a_pass_that_shares_gradients_is_not_repeated(tiny_model, tmp_path, monkeypatch):
    def fail(outputs, batch):
        raise torch.OutOfMemoryError

    trainer = make_trainer(tiny_model)
    step(trainer)
    monkeypatch.setattr(trainer.learner, "loss_sums", fail)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", rank=0, world_size=1)
    try:
        with pytest.raises(UserError, match="micro_batch_size to 12"):
            trainer.compute_gradients(torch.nn.parallel.DistributedDataParallel(trainer.model), STEP)
    finally:
        torch.distributed.destroy_process_group()


def test_scoring_goes_on_with_fewer_rows_too(tiny_model):
    def fail(module, inputs):
        if len(inputs[0]) > 7:
            raise torch.OutOfMemoryError

    trainer = make_trainer(tiny_model)
    whole = trainer.evaluate()[0]
    trainer.model.classifier.register_forward_pre_hook(fail)
    assert trainer.evaluate()[0] == pytest.approx(whole, abs=1e-6)


def test_a_row_that_never_fits_is_explained(tiny_model):
    trainer = make_trainer(tiny_model)
    step(trainer)
    watch(trainer, most_rows=0)
    with pytest.raises(UserError, match=r"Lower model\.max_length"):
        step(trainer)


def test_a_cpu_takes_a_long_batch_in_even_passes(tiny_model, monkeypatch):
    trainer = make_trainer(tiny_model)
    whole, sizes = step(trainer), watch(trainer)
    monkeypatch.setattr(backpropagation, "_CPU_TOKENS", trainer.train_rows["length"].to_numpy().sum() * 0.4)
    torch.testing.assert_close(step(trainer), whole)
    assert sizes == [8, 8, 8]


def test_a_frozen_backbone_builds_no_graph(tiny_model):
    trainer, needs = make_trainer(tiny_model, freeze_backbone=True), []
    trainer.model.classifier.register_forward_pre_hook(lambda _, inputs: needs.append(inputs[0].requires_grad))
    step(trainer)
    assert trainer.forward.is_packed and needs and not any(needs)
