import random

import pytest

WORDS = ["we", "saw", "a", "red", "cat", "dog", "here", "the", "teh", "."]


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from support.tiny import save_tiny_t5

    return save_tiny_t5(tmp_path_factory.mktemp("tiny") / "t5", [*WORDS, "fix:"])


@pytest.fixture(scope="session")
def typos():
    """Texts and targets. Words keep their order, so that a one-layer model soon learns to copy them."""
    chance, pairs = random.Random(0), {}
    while len(pairs) < 120:
        words = [word for word in WORDS[:-3] if chance.random() < 0.5]
        pairs[" ".join(["teh", *words, "."])] = " ".join(["the", *words, "."])
    return list(pairs.items())
