"""Keeps Python's garbage collector from slowing a step's process down."""

import atexit
import functools
import gc

_YOUNGER_PER_FULL_COLLECTION = 200  # Python's own is 10


@functools.cache
def make_full_collections_rare() -> None:
    """Have the collector look at all objects only rarely, and not at exit.

    torch, transformers and MLflow make about a million objects that never die, and each look at them takes half a
    second. Young cycles are collected as often as before.
    """
    youngest, middle, _ = gc.get_threshold()
    gc.set_threshold(youngest, middle, _YOUNGER_PER_FULL_COLLECTION)
    atexit.register(gc.freeze)
