import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoConfig, AutoModelForMaskedLM

from support.rows import WORDS
from support.tiny import recipe_of
from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.masked_lm.masking import IGNORED, hidden_words
from textmill.tasks.masked_lm.model import MaskedLanguageModel
from textmill.training.encoding import load_tokenizer, pad
from textmill.training.fast.attention import by_row
from textmill.training.fast.forward import PackedForward
from textmill.training.scoring import score_rows
from textmill.training.trainer import Trainer

TASK = get_task("masked-lm")
TEXTS = ["good", " ".join(WORDS[:40]), "bad w1", "strange", " ".join(WORDS[30:37]), "awful [SEP] dull"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture
def tokenizer(tiny_model):
    return load_tokenizer(tiny_model)


def encoded(tokenizer, texts, split, max_length=48):
    return TASK.model_class().encode(tokenizer, pa.table({"text": texts}), ModelCard("masked-lm", max_length), split)


def learner_of(tokenizer, kind="bert"):
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), pad_token_id=0, **SIZES)
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(config)
    model.train = lambda mode=True: torch.nn.Module.train(model, False)  # without dropout, two passes can be compared
    return MaskedLanguageModel(model.eval(), tokenizer)


def stock_loss(learner, rows):
    inputs = pad(rows, learner.tokenizer)
    labels = torch.full_like(inputs["input_ids"], IGNORED)
    labels[inputs["attention_mask"] == 1] = torch.tensor([label for row in rows["labels"].to_pylist() for label in row])
    return learner.model(**inputs, labels=labels).loss


@pytest.mark.parametrize(
    ("kind", "micro_batch_size"),
    [("bert", None), ("bert", 1), ("bert", 4), ("distilbert", 1), ("roberta", 2), ("electra", 2), ("albert", 2)],
)
def test_micro_batches_give_the_stock_models_loss_and_gradient_on_the_same_masks(tokenizer, kind, micro_batch_size):
    learner, rows = learner_of(tokenizer, kind), encoded(tokenizer, TEXTS, "train")
    config = TASK.config(
        name="t", data={"train": "-"}, train={"precision": "fp32", "micro_batch_size": micro_batch_size}
    )
    trainer = Trainer(learner, recipe_of(config), rows, rows, dict)
    drawn = learner.sample(rows, np.random.default_rng(0))
    learner.sample = lambda rows, random: drawn
    stock, weights = stock_loss(learner, drawn), list(learner.model.parameters())
    whole = torch.autograd.grad(stock, weights)
    torch.testing.assert_close(trainer.compute_gradients(learner.model, np.arange(len(rows))), stock.detach())
    torch.testing.assert_close([weight.grad for weight in weights], list(whole), atol=1e-5, rtol=1e-4)


def test_only_masked_positions_are_projected_and_through_the_wrapper(tokenizer):
    learner, shapes = learner_of(tokenizer), []
    drawn = learner.sample(encoded(tokenizer, TEXTS, "train"), np.random.default_rng(0))
    learner.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: shapes.append(logits.shape))
    batch = learner.collate(drawn)
    learner.forward(lambda **inputs: shapes.append("wrapper") or learner.model(**inputs), batch)
    learner.model(batch["input_ids"])
    assert shapes == ["wrapper", (1, learner.loss_totals(drawn)[0], len(tokenizer)), (6, 42, len(tokenizer))]
    assert batch["attention_mask"].flatten()[batch["positions"]].all()
    assert not set(batch["labels"].tolist()) & set(tokenizer.all_special_ids)


def test_each_step_gets_fresh_masks(tokenizer):
    learner, rows = learner_of(tokenizer), encoded(tokenizer, TEXTS, "train")
    first, again, other = (learner.sample(rows, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first == again != other


def test_evaluation_equals_the_stock_loss_and_keeps_a_few_numbers_for_each_window(tokenizer):
    learner, rows = learner_of(tokenizer), encoded(tokenizer, TEXTS, "test", max_length=12)
    outputs = score_rows(PackedForward(learner, by_row), rows, "fp32", max_rows=2)
    assert {values.shape for values in outputs.values()} == {(len(rows),)} and len(rows) > len(TEXTS)
    statistics = TASK.statistics(outputs, pa.table({"text": TEXTS}), None, Targets())
    assert score(TASK.metrics(Targets()).all, statistics)["loss"] == pytest.approx(stock_loss(learner, rows).item())
    assert statistics["tokens"][1] == len(hidden_words(TEXTS[1]))
    assert [statistics[name][3] for name in ("tokens", "bytes", "unknown_bytes")] == [0, 7, 7]


def test_the_evaluation_mask_depends_on_the_text_alone(tokenizer):
    def masked(texts, split, max_length):
        rows = [row for row in encoded(tokenizer, texts, split, max_length).to_pylist() if row["row"] == len(texts) - 1]
        return [tokenizer.convert_ids_to_tokens(token) for row in rows for token in row["input_ids"][1:-1]]

    hidden = {TEXTS[1][start:end] for start, end in hidden_words(TEXTS[1])}
    expected = ["[MASK]" if word in hidden else word for word in WORDS[:40]]
    assert masked(TEXTS[1:2], "test", 48) == masked(TEXTS[:2], "validation", 8) == expected


def test_a_long_row_gives_windows_and_loses_no_token(tokenizer):
    rows = encoded(tokenizer, TEXTS[1:2], "train", max_length=16)["input_ids"].to_pylist()
    assert [(row[0], len(row), row[-1]) for row in rows] == [(2, 16, 3), (2, 15, 3), (2, 15, 3)]
    assert tokenizer.decode([token for row in rows for token in row[1:-1]]) == TEXTS[1]


def test_a_tokenizer_that_does_not_fit_is_refused(tokenizer):
    with pytest.raises(UserError, match="knows none of the words to predict in the train rows"):
        encoded(tokenizer, ["совсем другой язык"], "train")
    tokenizer.mask_token = None
    with pytest.raises(UserError, match="no mask token"):
        encoded(tokenizer, TEXTS, "train")
