"""Tune how memory is allocated and collected."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's arrays to the kernel and faulting them in again.

    It cannot be undone, so it is for processes that are the product's own.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 16 << 20)
        mallopt(_TRIM_THRESHOLD, 128 << 20)


@contextmanager
def old_objects_spared() -> Iterator[None]:
    """Otherwise each full collection in training walks all of torch, and every owner's tables."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
