"""Keeps more passes from running at once than there are cores for."""

import os
import threading
from queue import SimpleQueue


def usable_cores() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(usable) or os.cpu_count() or 1


class Turns:
    """A pass that loses one of its threads to another pass stalls for many times its own length.

    So passes queue instead. The queue is fair: a thread that has just finished cannot go again
    ahead of one that waits.
    """

    def __init__(self, count: int) -> None:
        self._free: SimpleQueue[None] = SimpleQueue()  # a semaphore, but written in C
        self._next = threading.Lock()
        for _ in range(count):
            self._free.put(None)

    def __enter__(self) -> None:
        with self._next:
            self._free.get()

    def __exit__(self, *exception: object) -> None:
        self._free.put(None)
