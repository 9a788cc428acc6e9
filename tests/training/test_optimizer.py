import copy
import types

import numpy as np
import pytest
import torch
from transformers import FlaubertConfig, FlaubertModel

from support.rows import WORDS, make_rows
from support.tiny import make_trainer, save_tiny_model
from textmill.training.batches import step_batches
from textmill.training.optimizer import build_optimizer
from textmill.training.trainer import Callbacks


@pytest.fixture(scope="module")
def wordy_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("wordy"), [*WORDS, *(f"rare{number}" for number in range(200))])


class Norms(Callbacks):
    def __init__(self):
        self.seen = []

    def on_log(self, step, values):
        self.seen.append(values["grad_norm"])


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("max_grad_norm", "freeze"), [(0.05, False), (100, False), (0, False), (0.05, 1)])
def test_training_moves_every_weight_as_a_plain_loop_with_torchs_adamw(wordy_model, fast, max_grad_norm, freeze):
    keys = {"batch_size": 8, "micro_batch_size": 5, "learning_rate": 1e-2, "weight_decay": 0.5, "max_steps": 6}
    norms, plain_norms = Norms(), []
    trainer = make_trainer(wordy_model, make_rows(24), norms, freeze, fast=fast, max_grad_norm=max_grad_norm, **keys)
    model, rows = copy.deepcopy(trainer.model), trainer.train_rows
    trainer.train()
    assert (trainer.forward.is_packed, trainer.optimizer._words is not None) == (fast, fast)

    groups = [
        {"params": [one for one in model.parameters() if one.ndim == ndim], "weight_decay": 0.5 * (ndim - 1)}
        for ndim in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, foreach=False)
    for step, batch in enumerate(step_batches(rows["length"].to_numpy(), 8, 42, range(6))):
        model.bert.requires_grad_(step >= 3 * freeze)
        inputs = trainer.learner.collate(rows.take(batch))
        del inputs["row_weights"]
        model(**inputs).loss.backward()
        plain_norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm or np.inf).item())
        for group in optimizer.param_groups:
            group["lr"] = 1e-2 * trainer.recipe.rate_factor(step, 6)
        optimizer.step()
        optimizer.zero_grad()

    # A key's bias has no effect, so its gradient is all rounding, which Adam blows up.
    trained, plain = (
        {name: one for name, one in each.state_dict().items() if "key.bias" not in name}
        for each in (trainer.model, model)
    )
    torch.testing.assert_close(trained, plain, atol=2e-4, rtol=0)
    assert norms.seen == pytest.approx(plain_norms, rel=1e-3)


def test_the_head_learns_at_its_own_rate(tiny_model):
    trainer = make_trainer(tiny_model, max_steps=1, warmup=0, learning_rate=1e-4, head_learning_rate=1e-2)
    before = {name: weight.detach().clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    # AdamW's first step moves each weight by the learning rate.
    moved = {name: (weight - before[name]).abs().max().item() for name, weight in trainer.model.named_parameters()}
    assert [moved["classifier.weight"], moved["classifier.bias"]] == pytest.approx([1e-2] * 2, rel=0.02)
    assert max(value for name, value in moved.items() if name.startswith("bert.")) == pytest.approx(1e-4, rel=0.02)


def test_each_layer_learns_more_slowly_than_the_one_above(tiny_model):
    trainer = make_trainer(tiny_model, max_steps=1, warmup=0, learning_rate=1e-3, layer_decay=0.5, weight_decay=0)
    before = {name: weight.detach().clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    moved = {name: (weight - before[name]).abs().max().item() for name, weight in trainer.model.named_parameters()}
    parts = [
        "embeddings.word_embeddings",
        "encoder.layer.0.output.dense",
        "encoder.layer.1.output.dense",
        "pooler.dense",
    ]
    assert [moved[f"bert.{part}.weight"] for part in parts] == pytest.approx([2.5e-4, 5e-4, 1e-3, 1e-3], rel=0.02)


def test_layers_count_by_their_own_number_where_a_model_lists_them_by_part():
    config = FlaubertConfig(vocab_size=10, emb_dim=8, n_layers=3, n_heads=2)
    model = FlaubertModel(config)
    recipe = types.SimpleNamespace(
        learning_rate=1.0, head_learning_rate=None, layer_decay=0.5, weight_decay=0, max_grad_norm=0, betas=(0.9, 0.99)
    )
    rates = {
        weight: group["lr"] for group in build_optimizer(model, recipe, None).param_groups for weight in group["params"]
    }
    assert [rates[layer.lin1.weight] for layer in model.ffns] == [0.25, 0.5, 1]
