"""Breaks textmill on purpose. A campaign that doesn't notice has shown nothing."""

import functools
from collections.abc import Callable, Iterator
from unittest import mock

import torch

from benchmarks.faults.forking import Violation, require
from benchmarks.faults.kills import AGAIN, RETRY, Kill
from benchmarks.faults.lab import Case, Lab
from benchmarks.faults.spying import Trap
from benchmarks.faults.workloads import FIRST
from textmill.steps.train.checkpoints import Checkpoints
from textmill.tracking.registry import Registry
from textmill.tracking.runs import Run

_IN_TRAINING = Trap("store create trials/*/resume/*/step-*/manifest.json", 3)
_REGISTERED = Trap("MLflow create_model_version in promote")

# What is replaced and by what, the kill that brings it out, and what the campaign has to say.
_BREAKS: dict[str, tuple[type, str, Callable[..., object], Trap, str, str]] = {
    "the optimizer's state is not restored": (
        *(torch.optim.AdamW, "load_state_dict", lambda *_: None),
        *(_IN_TRAINING, RETRY, "weights after the last step differ"),
    ),
    "checkpoints are ignored": (
        *(Checkpoints, "newest", lambda *_: None),
        *(_IN_TRAINING, RETRY, "trained again"),
    ),
    "a run is not closed": (
        *(Run, "close", lambda *_: None),
        *(_IN_TRAINING, AGAIN, "still RUNNING"),
    ),
    "a registered version is not found again": (
        *(Registry, "with_identity", lambda *_: None),
        *(_REGISTERED, RETRY, "versions differ"),
    ),
}


def of_the_checks(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield the cases that break textmill on purpose, and pass if the campaign notices."""
    for title in list(_BREAKS)[: 1 if short else None]:
        yield Case("control: broken on purpose", title, functools.partial(_noticed, lab, *_BREAKS[title]))


def _noticed(lab: Lab, owner: type, name: str, broken: object, trap: Trap, rerun: str, complaint: str) -> str:
    lab.unbroken(FIRST)
    with mock.patch.object(owner, name, broken):
        try:
            Kill(FIRST, rerun, preset=False).at_write(lab, trap)
        except Violation as violation:
            require(complaint in str(violation), f"noticed for the wrong reason: {violation}")
            return "noticed"
    raise Violation("the campaign did not notice")
