"""The outcome of one of the doctor's checks."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel):
    """As `textmill doctor --json` prints it."""

    check: str
    status: Literal["ok", "failed", "unknown"]
    """`unknown`: you may not look, or this machine can't. A run may well work."""
    message: str
    """What was found and, unless it is ok, the cure."""
