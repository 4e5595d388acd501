"""Locks between processes that a killed holder never leaves shut, on any file system."""

import logging
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

logger = logging.getLogger(__name__)
RETRY_SECONDS = 0.05
BEAT_SECONDS = 3.0
SILENT_BEATS = 10  # after which the holder is taken for dead


def lock_at(path: Path) -> "SystemLock | HeartbeatLock":
    """The lock that suits the file system of `path`, whose folder must exist. It is not yet held."""
    return SystemLock(path) if _has_system_locks(path.parent) else HeartbeatLock(path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the lock at `path`, after waiting for as long as another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = lock_at(path)
    while not lock.acquire():
        time.sleep(RETRY_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _has_system_locks(folder: Path) -> bool:
    """False on cluster file systems that are mounted without flock."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


class SystemLock:
    """The operating system's lock, which ends with its process."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path)

    def acquire(self) -> bool:
        with suppress(Timeout):
            self._lock.acquire(timeout=0)
        return self.is_held

    @property
    def is_held(self) -> bool:
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()


class HeartbeatLock:
    """A file that its holder keeps rewriting. One that stays the same was left by a killed run, on whichever node.

    It compares contents and not times, since the clocks of two nodes may differ.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._owner = path, uuid.uuid4().hex
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def acquire(self) -> bool:
        try:
            with self.path.open("x") as file:
                file.write(self._owner)
        except FileExistsError:
            if not self._take_over():
                return False
        self._thread.start()
        return True

    @property
    def is_held(self) -> bool:
        """False too if this process stood still for so long that another took the lock over."""
        return self._read().startswith(self._owner)

    def release(self) -> None:
        self._released.set()
        if self._thread.is_alive():
            self._thread.join()
        if self.is_held:
            self.path.unlink()

    def _read(self) -> str:
        try:
            return self.path.read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def _take_over(self) -> bool:
        """Whether the holder stayed silent, and the lock is now this one's."""
        first = self._read()
        for beat in range(SILENT_BEATS):
            time.sleep(BEAT_SECONDS)
            if self._read() != first or not self.path.exists():
                return False
            if beat == 1:
                logger.info("Waiting %.0f s to be sure that %s is stale.", SILENT_BEATS * BEAT_SECONDS, self.path)
        self.path.write_text(self._owner)
        time.sleep(BEAT_SECONDS)  # of several that waited, the last to write wins
        return self.is_held

    def _beat(self) -> None:
        for beat in count():
            if self._released.wait(BEAT_SECONDS):
                return
            # In place, so that the owner's name is never absent. A beat that the disk refuses is merely missed.
            with suppress(OSError), self.path.open("r+") as file:
                if file.read(len(self._owner)) != self._owner:
                    return
                file.seek(0)
                file.write(f"{self._owner} {beat}")
