"""A lock for objects that may also be copied, or inherited by a forked process."""

import os
import threading
from contextlib import AbstractContextManager
from weakref import WeakSet


class Lock:
    """Re-entrant. A copy starts free, and so does that of a child, where its holder is absent."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock = threading.RLock()

    def held(self) -> AbstractContextManager[bool]:
        return self._lock

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


_locks: WeakSet[Lock] = WeakSet()


def _reset_all() -> None:
    for lock in _locks:
        lock.reset()


os.register_at_fork(after_in_child=_reset_all)
