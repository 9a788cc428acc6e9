"""What the command line does, from Python.

Names load on first use, so that `textmill --help` imports next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from textmill.errors import TextmillError, UserError

if TYPE_CHECKING:
    from textmill.pipelines.checking import check
    from textmill.pipelines.cluster.compiling import compile_pipeline
    from textmill.pipelines.cluster.doctor import doctor
    from textmill.pipelines.cluster.placement import Placement
    from textmill.pipelines.cluster.schedules import (
        apply_schedule,
        delete_schedule,
        list_schedules,
        pause_schedule,
        resume_schedule,
    )
    from textmill.pipelines.cluster.submitting import submit
    from textmill.pipelines.collecting import gc
    from textmill.pipelines.commands.runs import cancel, logs, runs
    from textmill.pipelines.local import run
    from textmill.pipelines.prediction import predict, predict_file
    from textmill.pipelines.versions import promote, rollback, status

__all__ = [
    "Placement",
    "TextmillError",
    "UserError",
    "apply_schedule",
    "cancel",
    "check",
    "compile_pipeline",
    "delete_schedule",
    "doctor",
    "gc",
    "list_schedules",
    "logs",
    "pause_schedule",
    "predict",
    "predict_file",
    "promote",
    "resume_schedule",
    "rollback",
    "run",
    "runs",
    "status",
    "submit",
]

_HOMES = {
    "Placement": "cluster.placement",
    "apply_schedule": "cluster.schedules",
    "cancel": "commands.runs",
    "check": "checking",
    "compile_pipeline": "cluster.compiling",
    "delete_schedule": "cluster.schedules",
    "doctor": "cluster.doctor",
    "gc": "collecting",
    "list_schedules": "cluster.schedules",
    "logs": "commands.runs",
    "pause_schedule": "cluster.schedules",
    "predict": "prediction",
    "predict_file": "prediction",
    "promote": "versions",
    "resume_schedule": "cluster.schedules",
    "rollback": "versions",
    "run": "local",
    "runs": "commands.runs",
    "status": "versions",
    "submit": "cluster.submitting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
