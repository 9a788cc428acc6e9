import base64
import gzip
import json

import pytest

from support.workflows import BAD_IMAGE, CRASHED, DRIVER_LOG, NO_NODE, node, pod_name, workflow
from textmill.runtime.workflow import Workflow, failure_in_log

LAUNCHER = "F0302 03:04:05.123456      31 main.go:58] failed to execute component: "


def explained(*nodes, log=""):
    return Workflow(workflow(*nodes)).explain_failure({pod_name(one): log for one in nodes}.__getitem__)


def test_a_driver_is_named_with_its_cause_and_not_the_exit_handler_that_fails_after_it():
    nodes = [node("train"), node("select", "Failed", CRASHED, driver=True), node("finish", "Failed", CRASHED)]
    cause = 'KFP\'s driver of select failed: producer task, "for-loop-3", not in tasks'
    assert explained(*nodes, log=DRIVER_LOG) == cause


@pytest.mark.parametrize(
    ("message", "log", "words"),
    [
        ("main: OOMKilled (exit code 137)", "", "was killed for lack of memory. Raise resources.train.memory"),
        (CRASHED, f"Training\n{LAUNCHER}signal: killed", "The train step failed: signal: killed"),
        ("main: Error (exit code 137)", "", "The train step failed: main: Error (exit code 137)"),
        ("pod deleted", "", "lost its pod"),
        ("main: Error (exit code 143)", "", "lost its pod"),
        ("The node was low on resource: ephemeral-storage.", "Training", "Set or raise resources.train.disk"),
        ("The node was low on resource: pids.", "Training", "failed: The node was low on resource"),
    ],
)
def test_memory_is_named_only_after_an_out_of_memory_kill(message, log, words):
    cause = explained(node("train", "Failed", message), log=log)
    assert words in cause
    assert ("memory" in cause) == ("OOMKilled" in message)


@pytest.mark.parametrize(("task", "key"), [("encode", "tokenize"), ("evaluate-2", "evaluate")])
def test_the_cure_names_a_key_that_the_profile_has(task, key):
    assert explained(node(task, "Failed", "main: OOMKilled (exit code 137)")).endswith(
        f"resources.{key}.memory in the profile."
    )


def test_a_password_in_a_pods_last_words_is_left_out():
    cause = explained(node("export", "Failed", CRASHED), log="HTTPError: https://me:hunter2@db.example.com/rows")
    assert "db.example.com/rows" in cause and "hunter2" not in cause


def test_an_attempt_that_a_retry_has_mended_is_no_cause():
    mended = [node("train", "Failed", "main: OOMKilled (exit code 137)"), node("train", attempt=1)]
    assert explained(*mended) is None
    assert explained(*mended, node("select", "Error", "pod deleted")).startswith("The select step lost its pod")


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ("Reading\nerror: There is one class.\nAdd another.", "There is one class.\nAdd another."),
        ("Traceback (most recent call last):\n  File 'a.py'\nImportError: no torch", "ImportError: no torch"),
    ],
)
def test_a_steps_last_words_are_found_before_those_of_kfp_and_argo(own, cause):
    assert failure_in_log(f"{own}\n{LAUNCHER}exit status 1\nError: exit status 1\n") == cause


@pytest.mark.parametrize(
    ("message", "needs_user_action"),
    [(BAD_IMAGE, True), ('CreateContainerConfigError: secret "a" not found', True), (NO_NODE, False)],
)
def test_a_mistake_is_told_from_a_wait_for_room(message, needs_user_action):
    starting, waiting = Workflow(workflow(node("a", "Pending", "PodInitializing"), node("b", "Pending", message))).pods
    assert (starting.obstacle, waiting.obstacle.needs_user_action) == (None, needs_user_action)


def test_the_nodes_of_a_large_workflow_are_compressed():
    plain = workflow(node("snapshot"), node("tokenize", "Running"))
    compressed = base64.b64encode(gzip.compress(json.dumps(plain["status"]["nodes"]).encode())).decode()
    pods = Workflow(plain | {"status": {"compressedNodes": compressed}}).pods
    assert [(pod.step, pod.phase) for pod in pods] == [("snapshot", "Succeeded"), ("tokenize", "Running")]
