"""The outcome of one of the doctor's checks."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel):
    """The outcome of one check, as `textmill doctor --json` prints it."""

    check: str
    status: Literal["ok", "warning", "failed", "unknown"]
    """`warning`: runs work, but survive less than they could. `unknown`: you may not look, or this machine can't."""
    message: str
    """What was found and, unless it is ok, the cure."""
