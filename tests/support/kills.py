"""Stops work in this process as a kill would: no step records a failure, and no exit handler runs."""

import contextlib
import itertools

import pytest

from support.attempts import Killed


@contextlib.contextmanager
def kill_after(owner, methods, calls=1):
    """Raises Killed once these methods have returned that often, all together."""
    returns = itertools.count(1)

    def deadly(method):
        def call(*arguments, **options):
            result = method(*arguments, **options)
            if next(returns) == calls:
                raise Killed
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(owner, name, deadly(getattr(owner, name)))
        yield
