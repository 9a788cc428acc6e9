"""Stops work in this process as a kill would: no step records a failure, and no exit handler runs."""

import contextlib
import itertools
import threading

import pytest

from support.attempts import Killed


@contextlib.contextmanager
def kill_after(owner, methods, calls=1, in_threads=True):
    """Raises Killed once these methods have returned that often, all together.

    Without `in_threads`, only the main thread's calls count: raised in another, Killed would not stop the work.
    """
    returns = itertools.count(1)

    def deadly(method):
        def call(*arguments, **options):
            result = method(*arguments, **options)
            counts = in_threads or threading.current_thread() is threading.main_thread()
            if counts and next(returns) == calls:
                raise Killed
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(owner, name, deadly(getattr(owner, name)))
        yield
