"""Aliases under kills and contention, in a real registry."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient

from support.attempts import Killed
from support.kills import kill_after
from support.mill import with_versions
from textmill import pipelines
from textmill.pipelines.commands.production import Production
from textmill.tracking.aliases import AliasManager
from textmill.tracking.registry import Registry

WRITES = ["set_registered_model_alias", "delete_registered_model_alias", "set_model_version_tag"]


@pytest.mark.parametrize(
    ("command", "aliases", "histories"),
    [
        (lambda name: pipelines.promote(name, 4), {"champion": 4, "previous": 3}, [["promoted"]] * 4),
        (
            pipelines.rollback,
            {"champion": 2, "previous": 1},
            [["promoted"], ["promoted", "restored"], ["promoted", "rolled back"], []],
        ),
    ],
)
def test_a_command_that_is_killed_after_each_write_is_completed_by_repeating_it(mill, command, aliases, histories):
    name = with_versions(mill, "reviews", 4, [1, 2, 3])
    for writes in itertools.count(1):
        with kill_after(MlflowClient, WRITES, writes), contextlib.suppress(Killed):
            status = command(name)
            break
    assert writes > 3
    assert (status.aliases, mill.mlflow.get_registered_model(name).tags) == (aliases, {})
    assert [[line.partition(":")[0] for _, line in found.history] for found in status.versions] == histories
    assert [found.decision for found in status.versions] == [lines[-1] if lines else None for lines in histories]


def test_a_promotion_that_had_not_moved_the_champion_is_dropped(mill):
    name = with_versions(mill, "reviews", 3, [1, 2])
    with kill_after(MlflowClient, ["set_registered_model_tag"], 2), pytest.raises(Killed):
        pipelines.promote(name, 3)
    assert "textmill.move" in mill.mlflow.get_registered_model(name).tags
    assert pipelines.rollback(name).aliases == {"champion": 1}


def test_promotions_at_once_form_one_line_that_rollbacks_walk_back(mill):
    name, order = with_versions(mill, "reviews", 4, []), []

    def promote(version):
        with AliasManager(Registry(mill.environment), name).exclusive() as ledger:
            ledger.promote(version, "At once.")
            order.append(version)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(promote, [1, 2, 3, 4]))
    champions = [mill.aliases()["champion"]] + [pipelines.rollback(name).aliases["champion"] for _ in range(3)]
    assert champions == order[::-1]


def test_one_model_registered_by_four_at_once_is_one_version(mill):
    logged = mill.mlflow.create_logged_model(mill.mlflow.create_experiment("reviews", str(mill.folder))).model_id

    def register(identity):
        return int(Registry(mill.environment).register("reviews", logged, None, identity, {}).version)

    with ThreadPoolExecutor(5) as pool:
        *same, other = pool.map(register, "aaaab")
    assert sorted([*set(same), other]) == [1, 2]


@pytest.mark.parametrize("cut", [(Production, ["post_events"]), (MlflowClient, ["set_registered_model_alias"])])
def test_a_rollback_that_production_has_not_followed_goes_no_further_when_repeated(mill, webhook, capsys, cut):
    name = with_versions(mill, "reviews", 3, [1, 2, 3])
    with kill_after(*cut), pytest.raises(Killed):
        pipelines.rollback(name)
    pipelines.status(name)
    assert pipelines.rollback(name).aliases["champion"] == 2
    assert "only completes it" in capsys.readouterr().err
    assert pipelines.rollback(name).aliases["champion"] == 1
    assert webhook.moves[3:] == [("rolled_back", 3, 2), ("rolled_back", 2, 1)]


def test_promoting_the_champion_again_keeps_its_reason(mill):
    name = with_versions(mill, "reviews", 1, [])
    pipelines.promote(name, 1, "The board agrees.")
    (version,) = pipelines.promote(name, 1).versions
    assert (version.reason, len(version.history)) == ("The board agrees.", 1)
