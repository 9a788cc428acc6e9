from math import inf, nan

import pytest

from textmill.evaluation.metrics import best_of


@pytest.mark.parametrize(
    ("scores", "higher_is_better", "best"),
    [
        ([0.1, 0.9, 0.5], True, 1),
        ([0.5, 0.9, 0.1], False, 2),
        ([nan, 0.2, nan], True, 1),
        ([nan, 0.2, -inf], False, 1),
        ([0.1, 0.7, 0.7], True, 1),
        ([0.3, 0.3], False, 0),
        ([nan, nan], True, None),
    ],
)
def test_the_best_is_the_first_best_number(scores, higher_is_better, best):
    assert best_of(enumerate(scores), higher_is_better) == best
