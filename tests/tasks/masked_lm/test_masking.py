import numpy as np
import pytest

from textmill.tasks.masked_lm.masking import IGNORED, fresh_mask, hidden_words, overlapping

MASK, IS_SPECIAL = 4, np.arange(1000) < 5


def test_of_the_chosen_tokens_80_percent_are_masked_10_replaced_and_10_kept():
    random = np.random.default_rng(0)
    tokens = np.where(random.random(200_000) < 0.2, random.integers(4, size=200_000), random.integers(5, 1000, 200_000))
    inputs, labels = fresh_mask(tokens, np.full(1000, 200), 0.15, MASK, IS_SPECIAL, random)
    chosen = labels != IGNORED
    assert not IS_SPECIAL[tokens[chosen]].any() and chosen[~IS_SPECIAL[tokens]].mean() == pytest.approx(0.15, abs=0.005)
    assert (labels[chosen] == tokens[chosen]).all() and (inputs[~chosen] == tokens[~chosen]).all()
    masked, kept = inputs[chosen] == MASK, inputs[chosen] == tokens[chosen]
    assert [masked.mean(), kept.mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    assert not IS_SPECIAL[inputs[chosen][~masked]].any()


def test_a_short_row_has_a_token_to_predict_unless_all_are_special():
    tokens, lengths = np.array([2, 7, 3, 2, 1, 3]), np.array([3, 3])
    _, labels = fresh_mask(tokens, lengths, 1e-9, MASK, IS_SPECIAL, np.random.default_rng(0))
    assert labels.tolist() == [IGNORED, 7, *[IGNORED] * 4]


def test_evaluation_hides_15_percent_of_the_words_and_at_least_one():
    assert len(hidden_words("word " * 10_000)) == pytest.approx(1500, abs=100)
    assert hidden_words(" one ") == [(1, 4)]
    assert {end - start for start, end in hidden_words("日本語の文章です" * 20)} == {1}


def test_tokens_overlap_a_word_only_by_a_character():
    tokens = [(0, 3), (3, 6), (6, 8), (8, 9), (9, 12)]
    assert overlapping(tokens, [(4, 8), (11, 12)]).tolist() == [False, True, True, False, True]
