"""Keeps gc and a run that starts meanwhile apart.

gc takes the claim and then looks at what is in use. A run marks what it uses and then looks at the claim. So either
gc sees the mark, or the run waits and looks for its entries after gc has ended.
"""

from contextlib import AbstractContextManager

from textmill.store.claims import Claim, claimed, is_claimed
from textmill.store.entries import Store

_NAME = "gc"


def collecting(store: Store) -> AbstractContextManager[Claim]:
    """Hold gc's claim on the store for the `with` block."""
    return claimed(store, _NAME, "Waiting for `textmill gc` to end")


def wait_for_gc(store: Store) -> None:
    """Return once no gc is running on the store."""
    if is_claimed(store, _NAME):
        with collecting(store):
            pass
