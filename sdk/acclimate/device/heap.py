"""Gives freed memory back to the system, which glibc does not do by itself."""

import ctypes
import sys

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim() -> None:
    """Each thread keeps what it has freed, so without this the peaks of all jobs add up."""
    if _trim:
        _trim(0)
