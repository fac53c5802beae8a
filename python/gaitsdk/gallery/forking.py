"""Keeping open galleries consistent across `os.fork`."""

import os
import threading
import time
import weakref
from typing import Protocol

# A transaction that outlasts this may be waiting for the forking thread.
FORK_TIMEOUT_SECONDS = 10.0
# The wait for one lock while others are held. It doubles after each attempt, to outlast ordinary writes.
_INITIAL_LOCK_TIMEOUT_SECONDS, _MAX_LOCK_TIMEOUT_SECONDS = 0.02, 1.0


class ForkAware(Protocol):
    def get_locks(self) -> "tuple[threading.RLock, ...]": ...

    def reset_after_fork(self, *, was_locked: bool) -> None: ...


_managers: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_fork_state = threading.local()


def register(manager: ForkAware) -> None:
    with _registry_lock:
        _managers.add(manager)


def _acquire_locks() -> None:
    """Wait only briefly for one lock while holding another: a thread may take galleries in any order."""
    deadline = time.monotonic() + FORK_TIMEOUT_SECONDS
    with _registry_lock:
        _fork_state.managers = list(_managers)
    pending_locks = [lock for manager in _fork_state.managers for lock in manager.get_locks()]
    _fork_state.held_locks = held_locks = list["threading.RLock"]()
    lock_timeout = _INITIAL_LOCK_TIMEOUT_SECONDS
    while (index := len(held_locks)) < len(pending_locks):
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0:
            # Each lock gets a last full wait, so a gallery that is merely busy stays open in the child.
            lock_timeout = _MAX_LOCK_TIMEOUT_SECONDS
        timeout = lock_timeout if index else max(lock_timeout, remaining_seconds)
        if pending_locks[index].acquire(timeout=timeout):
            held_locks.append(pending_locks[index])
        elif remaining_seconds <= 0 or not index:
            del pending_locks[index]
        else:
            _release_locks()
            lock_timeout = min(2 * lock_timeout, _MAX_LOCK_TIMEOUT_SECONDS)
            pending_locks.insert(0, pending_locks.pop(index))


def _release_locks() -> None:
    while _fork_state.held_locks:
        _fork_state.held_locks.pop().release()


def _resume_parent() -> None:
    _release_locks()
    _fork_state.managers = []


def _resume_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    held_locks = set(_fork_state.held_locks)
    for manager in _fork_state.managers:
        manager.reset_after_fork(was_locked=held_locks.issuperset(manager.get_locks()))
    _resume_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_locks, after_in_parent=_resume_parent, after_in_child=_resume_child)
