import json

import numpy as np
import pyarrow as pa
import pytest
import torch

from support.tiny import recipe_of
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.model import TrainSetup
from textmill.training.encoding import load_tokenizer
from textmill.training.scoring import score_rows
from textmill.training.trainer import Trainer

TASK = get_task("classify", {"multi_label": True})
CARD = ModelCard("classify", 32, ["a", "b", "c"], options={"multi_label": True, "text_pair": True})
TEXTS, PAIRS = ["good", "w1 " * 25 + "bad", "w2 w3", "w4", "w5"], ["w1", "w2 " * 9, "bad " * 20, "w6", "w7"]
TRUTH = [[1, 1, 0], [0, 0, 0], [1, 0, 0], [1, 0, 1], [0, 0, 0]]


def make_trainer(model, **train):
    config = TASK.config(name="t", data={"train": "unused"}, train={"precision": "fp32", **train})
    answers = [json.dumps([label for label, has in zip("abc", row, strict=True) if has]) for row in TRUTH]
    tokenizer, raw = load_tokenizer(model), pa.table({"text": TEXTS, "text_pair": PAIRS, "answer": answers})
    rows = TASK.model_class().encode(tokenizer, raw, CARD, "train")
    learner = TASK.model_class().load(model, tokenizer, CARD, TrainSetup(rows, config))
    return Trainer(learner, recipe_of(config), rows, rows, lambda outputs: {}), rows


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("micro_batch_size", [1, 3])
@pytest.mark.parametrize(
    ("weights", "expected"), [(None, [1, 1, 1]), ({"B": 4}, [1, 4, 1]), ("balanced", [2 / 3, 4, 4])]
)
def test_micro_batches_give_the_gradient_of_the_whole_batch(tiny_model, micro_batch_size, weights, expected):
    trainer, _ = make_trainer(tiny_model, micro_batch_size=micro_batch_size, label_weights=weights)
    model, tokenizer = trainer.model, trainer.learner.tokenizer
    inputs = tokenizer(TEXTS, PAIRS, padding=True, truncation=True, max_length=32, return_tensors="pt")
    loss_function = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(expected))
    plain = loss_function(model(**inputs).logits, torch.tensor(TRUTH, dtype=torch.float32))
    plain.backward()
    whole = gradient(model)
    model.zero_grad()
    torch.testing.assert_close(trainer.compute_gradients(model, np.arange(len(TEXTS))), plain.detach())
    torch.testing.assert_close(gradient(model), whole, atol=1e-6, rtol=1e-4)


def test_a_cut_pair_is_counted_and_evaluation_keeps_one_number_per_label(tiny_model):
    trainer, rows = make_trainer(tiny_model)
    assert rows["truncated"].to_pylist() == [False, True, False, False, False]
    assert rows["token_type_ids"][0].as_py() == [0, 0, 0, 1, 1]
    assert {name: kept.shape for name, kept in score_rows(trainer.forward, rows, "fp32").items()} == {"logits": (5, 3)}


def test_a_new_head_starts_at_the_labels_odds_and_a_trained_one_is_kept(tiny_model, tmp_path):
    learner = make_trainer(tiny_model)[0].learner
    assert learner.model.classifier.bias.sigmoid().tolist() == pytest.approx([3.5 / 6, 1.5 / 6, 1.5 / 6])
    torch.nn.init.constant_(learner.model.classifier.bias, 2)
    learner.model.save_pretrained(tmp_path / "trained")
    learner.tokenizer.save_pretrained(tmp_path / "trained")
    assert make_trainer(tmp_path / "trained")[0].model.classifier.bias.tolist() == [2, 2, 2]
