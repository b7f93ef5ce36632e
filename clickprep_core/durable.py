"""Making writes survive a power cut. A file's bytes and its name in a folder reach the disk separately."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def sync_file(path: Path) -> None:
    """Wait until the file's bytes are on the disk, whichever process wrote them."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    """Wait until the names that were made, renamed or removed in the folder are on the disk."""
    try:
        sync_file(path)
    except OSError as error:
        # Some network and read-only file systems cannot sync a folder, nor can a user who may not list it.
        if error.errno not in (errno.EINVAL, errno.EROFS, errno.EACCES, errno.EPERM):
            raise


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Replace a file by what the body writes. A failure or a power cut leaves the old or the new file.

    The draft has a fixed name, so the next write takes over one that a killed run left. Only one process at
    a time may write to `path`.
    """
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            yield file
        if sync:
            sync_file(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sync:
        sync_folder(path.parent)
