"""Decoders that run their own code on a stream without padding."""

import pyarrow as pa
import pytest
import torch
import transformers

from textmill.tasks.instruct.model import ChatModel
from textmill.training.encoding import load_tokenizer
from textmill.training.fast.attention import by_row, padded_view
from textmill.training.fast.forward import PackedForward
from textmill.training.fast.guard import choose_forward
from textmill.training.fast.packing import Packing
from textmill.training.forward import Forward

SIZES = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 80}
GROUPED = {"num_key_value_heads": 2, "head_dim": 6, "pad_token_id": 0}
FAMILIES = {
    "llama": GROUPED,
    "qwen3": GROUPED,
    "phi3": {"pad_token_id": 0},
    "gpt_neox": {},
    "opt": {"ffn_dim": 40, "word_embed_proj_dim": 24},
    "gemma3_text": GROUPED | {"query_pre_attn_scalar": 20, "sliding_window": 64},
    "mistral": GROUPED | {"sliding_window": 5},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
}
SHARED = [9, 8, 7, 6]
TOKENS = [[*SHARED, *range(10, 43)], [*SHARED, 50, 11], SHARED, [*SHARED, *range(40, 57)]]


def build(tiny_model, family, settings, tokens=TOKENS):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **settings, initializer_range=0.3)
    learner = ChatModel(transformers.AutoModelForCausalLM.from_config(config).eval(), load_tokenizer(tiny_model))
    columns = {"input_ids": tokens, "labels": [[-100, *row[:0:-1]] for row in tokens], "length": list(map(len, tokens))}
    return learner, pa.table(columns | dict.fromkeys(["row", "unknown_bytes"], [0] * len(tokens)))


def results(forward, rows):
    learner = forward.learner
    outputs, batch = forward(learner.model, rows, "fp32")
    assert outputs.logits.shape[:2] == (1, len(batch["labels"]))
    return outputs.logits, torch.autograd.grad(learner.loss_sums(outputs, batch), list(learner.model.parameters()))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("few_shapes", [False, True])
def test_logits_and_every_gradient_are_the_stock_models(tiny_model, monkeypatch, family, few_shapes):
    usual = Packing.of
    monkeypatch.setattr(Packing, "of", lambda *given, **_: usual(*given, few_shapes=few_shapes))
    learner, rows = build(tiny_model, family, FAMILIES[family])
    stock = results(Forward(learner), rows)
    for forward in (PackedForward(learner, by_row), PackedForward(learner, padded_view), Forward(learner)):
        torch.testing.assert_close(results(forward, rows), stock, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("tokens", "computed"), [(TOKENS, 4 + 33 + 2 + 17), ([[1, 2, 3], [4, 2]], 5), ([[1, 2]], 2)])
def test_no_padding_is_computed_and_a_shared_start_only_once(tiny_model, tokens, computed):
    learner, rows = build(tiny_model, "llama", GROUPED, tokens)
    shapes = []
    learner.model.model.layers[0].mlp.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    PackedForward(learner, by_row)(learner.model, rows, "fp32")
    assert shapes == [(1, computed, 24)]


def test_a_model_that_mixes_tokens_outside_attention_runs_its_own_code(tiny_model):
    settings = {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}
    learner, rows = build(tiny_model, "lfm2", settings)
    assert choose_forward(learner, rows, "fp32", fast=True, trains=True).name.startswith("stock, after by_row")
