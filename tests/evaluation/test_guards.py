"""The guard against a lost class, and that against broken answers."""

import numpy as np
import pytest

from textmill.config.schema import Gate
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.guards import Regressions, class_drops, failed_behaviour


def drops(truth, challenger, champion, groups=None):
    names = [f"c{number}" for number in range(truth.max() + 1)]
    new, old = ([ClassCounts.of_one_per_row("class", names, truth, answers)] for answers in (challenger, champion))
    return class_drops(new, old, np.arange(len(truth)) if groups is None else groups)


@pytest.mark.parametrize(("rows", "is_clear"), [(3, False), (8, True), (40, True)])
def test_a_lost_class_is_clear_once_it_has_a_few_rows(rows, is_clear):
    truth = np.repeat(np.arange(77), [rows] + [40] * 76)
    found = drops(truth, np.where(truth == 0, 1, truth), truth)
    assert [(drop.name, drop.champion, drop.challenger, drop.rows) for drop in found[:1]] == [
        ("c0", 1, 0, rows)
    ] * is_clear


def test_rows_of_one_group_count_once():
    truth = np.repeat(np.arange(4), 40)
    assert not drops(truth, np.where(truth == 0, 1, truth), truth, groups=np.arange(160) // 20)


def test_a_class_is_lost_even_if_its_false_alarms_go_with_it():
    truth = np.repeat([0, 1], [30, 300])
    champion = np.where(np.arange(330) < 60, 0, truth)
    assert drops(truth, np.ones(330, int), champion)[0].name == "c0"


def test_a_class_that_swallows_others_has_dropped_too():
    truth = np.repeat(np.arange(21), [10] + [40] * 20)
    found = drops(truth, np.where(np.arange(len(truth)) % 20 == 0, 0, truth), truth)
    assert [drop.name for drop in found] == ["c0"]


def test_only_a_drop_past_the_limit_fails():
    truth = np.repeat([0, 1, 2], 200)
    found = Regressions(classes=drops(truth, np.where(np.arange(600) < 40, 1, truth), truth))
    assert failed_behaviour(Gate(), found) == failed_behaviour(Gate(max_class_drop=None), found) == []
    assert failed_behaviour(Gate(max_class_drop=0.1), found) == [
        "F1 has fallen for the class 'c0' from 1.00 to 0.89 (200 rows); gate.max_class_drop is 0.1."
    ]


@pytest.mark.parametrize(
    ("limit", "broken", "fails"), [(None, 90, False), (0.05, 5, False), (0.05, 6, True), (0, 0, False), (0, 1, True)]
)
def test_broken_answers_are_a_share_of_the_champions_right_ones(limit, broken, fails):
    assert bool(failed_behaviour(Gate(max_broken=limit), Regressions(champion_right=100, broken=broken))) == fails
