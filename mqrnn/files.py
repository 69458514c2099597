"""Files that a reader, or a crash, finds whole or not at all, and scratch folders that outlive no owner for long."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

SCRATCH = "mqrnn-scratch-"


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        write(draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Scratch:
    """A folder, made on first use, that goes with this object. One that a killed process left goes with the next."""

    def __init__(self, parent: Path | None = None) -> None:
        self.folder = (parent or Path(tempfile.gettempdir())) / f"{SCRATCH}{uuid.uuid4().hex}"

    def path(self, suffix: str = "") -> Path:
        """A new name in the folder."""
        if not self.folder.exists():
            for owned in self.folder.parent.glob(f"{SCRATCH}*/owned"):
                with suppress(OSError), FileLock(owned.with_name("lock"), timeout=0):
                    shutil.rmtree(owned.parent, ignore_errors=True)
            self.folder.mkdir(0o700, parents=True)
            lock = FileLock(self.folder / "lock", thread_local=False)
            lock.acquire()
            (self.folder / "owned").touch()
            weakref.finalize(self, _remove, self.folder, lock)
        return self.folder / f"{uuid.uuid4().hex}{suffix}"


def _remove(folder: Path, lock: BaseFileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)
