"""What the command line does, from Python.

Names load on first use, so that `textmill --help` imports next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from textmill.errors import TextmillError, UserError

if TYPE_CHECKING:
    from textmill.pipelines.checking import check
    from textmill.pipelines.cluster.compiling import compile_pipeline
    from textmill.pipelines.local import run
    from textmill.pipelines.prediction import predict

__all__ = ["TextmillError", "UserError", "check", "compile_pipeline", "predict", "run"]

_HOMES = {"check": "checking", "compile_pipeline": "cluster.compiling", "predict": "prediction", "run": "local"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
