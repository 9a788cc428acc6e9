import numpy as np
import pytest
import torch
import transformers

from support.tiny import save_tiny_llama
from textmill.export.graph import write_graph
from textmill.tasks.arrays import padded_tokens
from textmill.tasks.onnx_network import OnnxNetwork
from textmill.training.encoding import load_tokenizer

TEXTS = ["good w1", "", "😀 Ünknown\tW2 " * 9, "<|im_end|> [SEP]"]


def test_a_decoder_that_pads_and_cuts_on_the_left_answers_as_in_transformers(tmp_path):
    source = save_tiny_llama(tmp_path / "model", kind=transformers.LlamaForSequenceClassification, pad_token_id=0)
    tokenizer = load_tokenizer(source)
    tokenizer.padding_side = tokenizer.truncation_side = "left"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    write_graph(model, tokenizer, dict(tokenizer(TEXTS[:1], return_tensors="pt")), 16, tmp_path)
    network = OnnxNetwork(tmp_path, {})
    plain = network.tokenizer

    for options in ({}, {"truncation": True, "max_length": 7}):
        for texts in (TEXTS, list(zip(TEXTS, reversed(TEXTS), strict=True))):
            ours, theirs = (each(texts, return_offsets_mapping=True, **options) for each in (plain, tokenizer))
            assert ours == {name: theirs[name] for name in ("input_ids", "offset_mapping")}
            assert ours.sequence_ids(2) == theirs.sequence_ids(2)
    texts = [text for text in TEXTS if text]
    batch = padded_tokens(plain(texts, truncation=True, max_length=16), plain, plain.padding_side)
    expected = tokenizer(texts, truncation=True, max_length=16, padding=True, return_tensors="pt")
    assert np.array_equal(batch["input_ids"], expected["input_ids"])
    with torch.no_grad():
        assert network(batch)["logits"] == pytest.approx(model(**expected).logits.numpy(), abs=1e-4)
