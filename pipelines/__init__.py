"""What the command line does, from Python.

Names load on first use, so that `textmill --help` imports next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from textmill.runtime.errors import TextmillError, UserError

if TYPE_CHECKING:
    from textmill.pipelines.cluster.compile import compile_pipeline
    from textmill.pipelines.cluster.doctor import doctor
    from textmill.pipelines.cluster.placement import Placement
    from textmill.pipelines.cluster.schedules import (
        apply_schedule,
        delete_schedule,
        list_schedules,
        pause_schedule,
        resume_schedule,
    )
    from textmill.pipelines.cluster.submit import submit
    from textmill.pipelines.commands.check import check
    from textmill.pipelines.commands.evaluate import evaluate
    from textmill.pipelines.commands.export import export
    from textmill.pipelines.commands.gc import gc
    from textmill.pipelines.commands.importing import import_model
    from textmill.pipelines.commands.predict import predict, predict_file
    from textmill.pipelines.commands.runs import cancel, logs, runs
    from textmill.pipelines.commands.versions import promote, rollback, status
    from textmill.pipelines.local.runner import run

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
    "evaluate",
    "export",
    "gc",
    "import_model",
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

_MODULE_OF = {
    "Placement": "cluster.placement",
    "apply_schedule": "cluster.schedules",
    "cancel": "commands.runs",
    "check": "commands.check",
    "compile_pipeline": "cluster.compile",
    "delete_schedule": "cluster.schedules",
    "doctor": "cluster.doctor",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "gc": "commands.gc",
    "import_model": "commands.importing",
    "list_schedules": "cluster.schedules",
    "logs": "commands.runs",
    "pause_schedule": "cluster.schedules",
    "predict": "commands.predict",
    "predict_file": "commands.predict",
    "promote": "commands.versions",
    "resume_schedule": "cluster.schedules",
    "rollback": "commands.versions",
    "run": "local.runner",
    "runs": "commands.runs",
    "status": "commands.versions",
    "submit": "cluster.submit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
