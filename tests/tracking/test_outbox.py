"""Events reach a real webhook: signed, in order, and whatever is killed or down meanwhile."""

import base64
import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import standardwebhooks
from mlflow import MlflowClient

from support.attempts import Killed
from support.kills import kill_after
from support.mill import with_versions
from textmill import pipelines
from textmill.tracking.outbox import Outbox
from textmill.tracking.registry import Registry
from textmill.tracking.webhook import WebhookEvent

SECRETS = ["whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"a", b"b", b"c")]
WRITES = ["set_registered_model_alias", "set_registered_model_tag", "delete_registered_model_tag"]


def test_each_move_posts_one_event(mill, webhook, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "operator")
    name = with_versions(mill, "my reviews", 2, [1, 2, 2])
    pipelines.rollback(name, "Complaints from <!channel>.")
    assert webhook.moves == [("promoted", None, 1), ("promoted", 1, 2), ("rolled_back", 2, 1)]
    assert len({event["id"] for event in webhook.events}) == 3
    event = webhook.events[-1]
    link = "http://127.0.0.1:5000/#/models/my%20reviews/versions/1"
    assert datetime.now(UTC) - datetime.fromisoformat(event.pop("at")) < timedelta(hours=1)
    assert event == {
        "id": webhook.requests[-1][0]["Webhook-Id"],
        "event": "rolled_back",
        "name": name,
        "version": 2,
        "old_version": 2,
        "new_version": 1,
        "model_uri": "models:/my reviews/1",
        "reason": "Complaints from <!channel>.",
        "by": "operator",
        "url": link,
        "text": "Rolled back: my reviews version 2, by operator\nComplaints from &lt;!channel>.\n"
        f"Version 1 is the champion again.\n{link}",
        "job": None,
        "result": None,
        "failure": None,
    }


def test_the_standards_own_library_accepts_the_signature_by_each_secret(mill, webhook, monkeypatch):
    monkeypatch.setenv("TEXTMILL_WEBHOOK_SECRET", f"{SECRETS[0]} {SECRETS[1].rstrip('=')}\n")
    pipelines.promote(with_versions(mill, "reviews", 1, []), 1, "Größer als 😀.")
    ((headers, body),) = webhook.requests
    for secret in SECRETS[:2]:
        assert standardwebhooks.Webhook(secret).verify(body, headers)["reason"] == "Größer als 😀."
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRETS[2]).verify(body, headers)


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("TEXTMILL_WEBHOOK_SECRET", "my password!", "should be whsec_ and then base64"),
        ("TEXTMILL_WEBHOOK_URL", "127.0.0.1/my-password", "should be a URL that starts with"),
    ],
)
def test_a_wrong_setting_is_named_and_loses_nothing(mill, webhook, monkeypatch, capsys, variable, value, words):
    with monkeypatch.context() as patch:
        patch.setenv(variable, value)
        name = with_versions(mill, "reviews", 1, [1])
    log = capsys.readouterr().err
    assert words in log and "password" not in log and not webhook.requests
    pipelines.status(name)
    assert webhook.moves == [("promoted", None, 1)]


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (429, 3), (401, 1), (302, 1)])
def test_what_is_not_taken_goes_out_in_order_with_the_next_command(mill, webhook, capsys, status, attempts):
    webhook.status_for = lambda event: status
    name = with_versions(mill, "reviews", 2, [1])
    assert len(webhook.requests) == attempts
    log = capsys.readouterr().err
    assert f"status {status}. The next command will post 1 event." in log and "secret-path" not in log
    pipelines.promote(name, 2)

    webhook.status_for = lambda event: 200
    pipelines.status(name)
    pipelines.status(name)
    assert webhook.moves == [("promoted", None, 1), ("promoted", 1, 2)]
    assert webhook.events[0] == json.loads(webhook.requests[0][1])


def test_a_brief_outage_is_bridged_by_the_same_command(mill, webhook):
    statuses = iter([502, 500, 204])
    webhook.status_for = lambda event: next(statuses)
    with_versions(mill, "reviews", 1, [1])
    assert webhook.moves == [("promoted", None, 1)]


def test_an_event_that_the_receiver_does_not_know_holds_up_no_later_one(mill, webhook, capsys):
    webhook.status_for = lambda event: 422 if event["event"] == "rolled_back" else 204
    name = with_versions(mill, "reviews", 3, [1, 2])
    pipelines.rollback(name)
    pipelines.promote(name, 3)
    assert "will not get the event rolled_back" in capsys.readouterr().err
    webhook.status_for = lambda event: 204
    pipelines.status(name)
    assert [event["new_version"] for event in webhook.events] == [1, 2, 3]


def test_a_command_without_the_webhook_leaves_its_event_to_one_with_it(mill, webhook, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.delenv("TEXTMILL_WEBHOOK_URL")
        name = with_versions(mill, "reviews", 3, [1])  # before the model has a webhook, so it is never told
    pipelines.promote(name, 2)
    with monkeypatch.context() as patch:
        patch.delenv("TEXTMILL_WEBHOOK_URL")
        pipelines.rollback(name)
    assert "has a webhook, which was not told of 1 event" in capsys.readouterr().err
    pipelines.status(name)
    assert webhook.moves == [("promoted", 1, 2), ("rolled_back", 2, 1)]


@pytest.mark.parametrize(
    ("command", "move"),
    [(lambda name: pipelines.promote(name, 3), ("promoted", 2, 3)), (pipelines.rollback, ("rolled_back", 2, 1))],
)
def test_a_kill_after_any_write_loses_no_event_and_invents_none(mill, webhook, command, move):
    outcomes = set()
    for writes in itertools.count(1):
        name = with_versions(mill, f"reviews-{writes}", 3, [1, 2])
        webhook.events.clear()
        with kill_after(MlflowClient, WRITES, writes, in_threads=False), contextlib.suppress(Killed):
            command(name)
            break
        was_told = bool(webhook.events)
        has_moved = pipelines.status(name).aliases["champion"] != 2
        assert set(webhook.moves) == ({move} if has_moved else set())
        assert len({event["id"] for event in webhook.events}) == has_moved
        outcomes.add((has_moved, was_told))
    assert outcomes == {(False, False), (True, False), (True, True)}


def test_commands_at_once_post_each_event_once_and_in_order(mill, webhook):
    name = with_versions(mill, "reviews", 4, [])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda version: pipelines.promote(name, version), [1, 2, 3, 4]))
    champions = [event["new_version"] for event in webhook.events]
    assert sorted(champions) == [1, 2, 3, 4] and champions[-1] == mill.aliases()["champion"]
    assert [event["old_version"] for event in webhook.events] == [None, *champions[:-1]]


def test_an_old_event_is_given_up_and_a_long_one_fits_into_a_tag(mill, webhook, capsys):
    name = with_versions(mill, "reviews", 1, [])
    outbox = Outbox(Registry(mill.environment), name)
    long_ago = datetime.now(UTC) - timedelta(days=31)
    outbox.add(WebhookEvent(id="old", event="failed", name=name, reason="Old.", at=long_ago))
    outbox.add(WebhookEvent(id="long", event="failed", name=name, reason='"' * 9000))
    assert max(map(len, mill.mlflow.get_registered_model(name).tags.values())) <= 5000
    pipelines.status(name)
    (event,) = webhook.events
    assert event["failure"].startswith('"' * 2000) and event["failure"].endswith("…")
    assert "over 30 days old" in capsys.readouterr().err
