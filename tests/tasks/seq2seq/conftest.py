import random

import pytest

WORDS = ["we", "saw", "a", "red", "cat", "dog", "here", "the", "teh", "."]


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    """A randomly initialised T5 without dropout. Its tokenizer asks for spaces to be cleaned up, as t5-small's may."""
    import torch
    from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

    folder = tmp_path_factory.mktemp("tiny") / "t5"
    tokens = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in [*WORDS, "fix:"])]
    vocab = [(token, -1.0) for token in tokens]
    T5Tokenizer(vocab=vocab, extra_ids=0, clean_up_tokenization_spaces=True).save_pretrained(folder)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    torch.manual_seed(0)
    config = T5Config(vocab_size=len(tokens), dropout_rate=0.0, decoder_start_token_id=0, **sizes)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def typos():
    """Texts and targets. Words keep their order, so that a one-layer model soon learns to copy them."""
    chance, pairs = random.Random(0), {}
    while len(pairs) < 120:
        words = [word for word in WORDS[:-3] if chance.random() < 0.5]
        pairs[" ".join(["teh", *words, "."])] = " ".join(["the", *words, "."])
    return list(pairs.items())
