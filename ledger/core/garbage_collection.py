"""Suspends the cyclic garbage collector while a large acyclic structure is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_collection() -> Iterator[None]:
    """Disable the collector in the block, because each collection would traverse all that the block has built so far.

    If blocks overlap in several threads, the one that disabled the collector enables it again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
