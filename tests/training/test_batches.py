import numpy as np
import pytest

from textmill.training.batches import epoch_batches, rank_share, step_batches

LENGTHS = np.random.default_rng(0).integers(5, 500, 2003)


def test_an_epoch_has_every_row_once_with_little_padding():
    batches = epoch_batches(LENGTHS, 16, seed=1, epoch=0)
    assert sorted(np.concatenate(batches)) == list(range(2003))
    assert sorted(map(len, batches)) == [3] + [16] * 125
    assert sum(LENGTHS[batch].max() * len(batch) for batch in batches) < 1.1 * LENGTHS.sum()


def test_the_order_follows_seed_and_epoch_alone():
    def order(seed, epoch):
        return np.concatenate(epoch_batches(LENGTHS, 16, seed, epoch)).tolist()

    assert order(1, 0) == order(1, 0) != order(1, 1)
    assert order(1, 0) != order(2, 0)


def test_steps_can_start_anywhere():
    whole, late = (list(step_batches(LENGTHS, 16, 1, range(start, 300))) for start in (0, 200))
    assert [batch.tolist() for batch in whole[200:]] == [batch.tolist() for batch in late]


def test_ranks_get_each_row_once_and_equal_work():
    rows = np.argsort(-LENGTHS)[:61]
    shares = [rank_share(rows, rank, 3) for rank in range(3)]
    assert sorted(np.concatenate(shares)) == sorted(rows)
    assert [LENGTHS[share].sum() for share in shares] == pytest.approx([LENGTHS[rows].sum() / 3] * 3, rel=0.04)
