from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import GPT2Config, GPT2Model

from support.rows import make_rows
from support.tiny import make_trainer, save_tiny_model
from textmill.tasks.weights import label_weights
from textmill.training import hardware
from textmill.training.forward import Forward
from textmill.training.scoring import score_rows, score_test_rows
from textmill.training.trainer import Callbacks, DivergedError

UNEQUAL = [("good", "positive"), ("w1 " * 25 + "bad", "negative"), *make_rows(5), ("awful", "negative")]


class Notes(Callbacks):
    def __init__(self, stop_at=None):
        self.logs, self.evaluations, self.stop_at = {}, {}, stop_at

    def on_log(self, step, values):
        self.logs[step] = values

    def on_evaluation(self, step, scores, outputs):
        self.evaluations[step] = outputs
        return step == self.stop_at


def every_output(trainer, rows, ignore_keys=None):
    """Every tensor that is left of the model's outputs, under names such as `hidden_states.0`."""

    def flattened(outputs, batch, prefix=""):
        found = {}
        for name, value in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
            if isinstance(value, Mapping | tuple | list):
                found |= flattened(value, batch, f"{prefix}{name}.")
            elif isinstance(value, torch.Tensor) and value.ndim:
                found[f"{prefix}{name}"] = value
        return found

    return score_rows(Forward(trainer.learner), rows, "fp32", ignore_keys=ignore_keys, keep=flattened)


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("micro_batch_size", [None, 1, 3])
@pytest.mark.parametrize(("weights", "expected"), [(None, [1, 1]), ({"Positive": 4, "other": 9}, [1, 4])])
def test_micro_batches_give_the_gradient_of_the_whole_batch(tiny_model, micro_batch_size, weights, expected):
    trainer = make_trainer(tiny_model, UNEQUAL, micro_batch_size=micro_batch_size, label_weights=weights)
    model, tokenizer = trainer.model, trainer.learner.tokenizer
    logits = model(**tokenizer([text for text, _ in UNEQUAL], padding=True, return_tensors="pt")).logits
    labels = torch.tensor([int(label == "positive") for _, label in UNEQUAL])
    plain = torch.nn.functional.cross_entropy(logits, labels, weight=torch.tensor(expected, dtype=torch.float32))
    plain.backward()
    whole = gradient(model)
    model.zero_grad()
    loss = trainer.compute_gradients(model, np.arange(len(UNEQUAL)))
    torch.testing.assert_close(loss, plain.detach())
    torch.testing.assert_close(gradient(model), whole, atol=1e-6, rtol=1e-4)


def test_balanced_weights_are_scikit_learns():
    assert label_weights("balanced", ["a", "b"], np.array([30, 10])).tolist() == [40 / 60, 40 / 20]


def test_the_model_gets_only_what_it_accepts_padded_to_the_longest_row(tiny_model):
    trainer, seen = make_trainer(tiny_model, UNEQUAL), []
    trainer.train_rows = trainer.train_rows.append_column("style_vector", pa.array([[0.5, 1.0]] * len(UNEQUAL)))
    trainer.model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    trainer.compute_gradients(trainer.model, np.array([0, 7]))
    shapes = {name: tuple(value.shape) for name, value in seen[-1].items()}
    assert shapes == dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (2, 3))


def test_a_decoder_without_token_types_trains_and_padding_changes_no_score(tmp_path):
    folder = save_tiny_model(tmp_path / "gpt")
    GPT2Model(GPT2Config(vocab_size=80, n_embd=16, n_layer=1, n_head=2, n_positions=64)).save_pretrained(folder)
    trainer = make_trainer(folder, UNEQUAL, max_steps=2)
    trainer.train()
    together, alone = (
        every_output(trainer, rows)["logits"][0] for rows in (trainer.train_rows, trainer.train_rows[:1])
    )
    np.testing.assert_allclose(together, alone, atol=1e-6)


@pytest.mark.parametrize(
    ("decay", "rates"),
    [("linear", [0.5, 1, 1, 0.8, 0.6, 0.4]), ("cosine", [0.5, 1, 1, 0.8828, 0.6, 0.3172])],
)
def test_the_rate_warms_up_and_decays_towards_the_floor(tiny_model, decay, rates):
    notes, keys = Notes(), {"max_steps": 6, "warmup": 2, "floor": 0.2, "learning_rate": 0.001, "decay": decay}
    trainer = make_trainer(tiny_model, callbacks=notes, **keys)
    trainer.train()
    assert [log["learning_rate"] * 1000 for log in notes.logs.values()] == pytest.approx(rates, abs=1e-4)
    assert trainer.recipe.rate_factor(6, 6) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("keys", "steps"),
    [({"epochs": 2.5}, [3, 6, 8]), ({"max_steps": 5, "eval_steps": 2}, [2, 4, 5]), ({"eval_steps": 500}, [9])],
)
def test_it_evaluates_on_schedule_and_always_at_the_end(tiny_model, keys, steps):
    notes = Notes()
    make_trainer(tiny_model, callbacks=notes, batch_size=10, **keys).train()
    assert list(notes.evaluations) == steps
    assert {name: value.shape for name, value in notes.evaluations[steps[0]].items()} == {"logits": (24, 2)}


def test_tokens_per_second_counts_no_padding(tiny_model):
    notes = Notes()
    trainer = make_trainer(tiny_model, UNEQUAL, notes, max_steps=1)
    trainer.train()
    real = sum(len(text.split()) + 2 for text, _ in UNEQUAL)
    assert notes.logs[1]["tokens_per_second"] * trainer._seconds == pytest.approx(real)


@pytest.mark.parametrize(("freeze", "moving"), [(False, [1, 2, 3, 4]), (1, [3, 4]), (True, [])])
def test_a_frozen_backbone_stands_still_while_the_head_learns(tiny_model, freeze, moving):
    notes = Notes()
    trainer = make_trainer(tiny_model, None, notes, freeze, epochs=2, batch_size=12)
    watched = {"backbone": trainer.model.bert.encoder.layer[0].output.dense, "head": trainer.model.classifier}
    history = {name: [layer.weight.detach().clone()] for name, layer in watched.items()}
    notes.on_step = lambda _: [history[name].append(layer.weight.detach().clone()) for name, layer in watched.items()]
    trainer.train()
    moved = {name: [n for n in range(1, 5) if not seen[n].equal(seen[n - 1])] for name, seen in history.items()}
    assert moved == {"backbone": moving, "head": [1, 2, 3, 4]}


def test_bf16_trains_and_validates_in_bf16_and_keeps_fp32_weights(tiny_model, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    trainer, seen = make_trainer(tiny_model, precision="auto", max_steps=1), []
    assert trainer.forward.is_packed
    trainer.model.classifier.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    trainer.train()
    score_test_rows(trainer.learner, trainer.train_rows, "Test", fast=False)
    assert seen == [torch.bfloat16, torch.bfloat16, torch.float32]
    assert trainer.model.dtype == torch.float32


def test_a_loss_that_is_no_number_ends_training(tiny_model):
    trainer = make_trainer(tiny_model)
    trainer.model.classifier.bias.data.fill_(float("nan"))
    with pytest.raises(DivergedError, match="nan at step 1"):
        trainer.train()


class TestOutputFiltering:
    @pytest.fixture(params=["ModelOutput", "dict", "tuple"])
    def trainer(self, request, tiny_model):
        trainer = make_trainer(tiny_model, UNEQUAL)
        trainer.model.config.output_hidden_states = True
        trainer.model.config.keys_to_ignore_at_inference = ["hidden_states"]
        shape = {"ModelOutput": lambda output: output, "dict": dict, "tuple": lambda output: output.to_tuple()}
        trainer.model.register_forward_hook(lambda _, __, output: shape[request.param](output))
        trainer.has_keys = request.param != "tuple"
        return trainer

    @pytest.mark.parametrize(
        ("ignore_keys", "kept"),
        [(None, {"logits"}), ([], {"logits", "hidden_states"}), (["logits"], {"hidden_states"})],
    )
    def test_scoring(self, trainer, ignore_keys, kept):
        outputs = every_output(trainer, trainer.train_rows, ignore_keys)
        assert {name.split(".")[0] for name in outputs} == (kept if trainer.has_keys else {"0", "1"})
        assert {len(value) for value in outputs.values()} == {len(UNEQUAL)}

    @pytest.mark.parametrize(("ignore_keys", "count"), [(None, 1), ([], 2)])
    def test_evaluate(self, trainer, ignore_keys, count):
        keep, seen = trainer.learner.eval_outputs, []
        trainer.learner.eval_outputs = lambda outputs, batch: seen.append(len(outputs)) or keep(outputs, batch)
        assert 0 < trainer.evaluate(ignore_keys)[0]["loss"] < 1
        assert seen == [count if trainer.has_keys else 2]
