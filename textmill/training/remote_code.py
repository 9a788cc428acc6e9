"""Whether transformers may run the Python files that come with a model. Only a job's own config can allow it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_TRUSTED = ContextVar("trust_remote_code", default=False)


def is_trusted() -> bool:
    """Return whether a model's own code may run, as the enclosing `trusting_remote_code` says."""
    return _TRUSTED.get()


@contextlib.contextmanager
def trusting_remote_code(trusted: bool) -> Iterator[None]:
    """Allow or forbid a model's own code within the block."""
    token = _TRUSTED.set(trusted)
    try:
        yield
    finally:
        _TRUSTED.reset(token)
