"""Tasks that leave a receipt, so that a later run can keep their work.

A task fills a folder of its own, which gets its final name only with a receipt inside: the task's result
and its files' checksums. So a task may be killed, retried or run twice at once. A volatile task gets a
mark in place of a receipt, and a later run repeats it.
"""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from clickprep_core.checksum import Checksum
from clickprep_core.tasks import Result, heartbeat
from preproc.work import plain_data
from preproc.work.files import delete_file

RECEIPT, RELEASED, VOLATILE, DRAFT = "receipt", "released", "volatile", ".draft-"


class TaskFolder:
    """Write under `draft`; in results, refer to the same names under `final`."""

    def __init__(self, final: Path) -> None:
        self.final = final
        self.draft = final.with_name(f"{final.name}{DRAFT}{uuid.uuid4().hex}")
        self.checksums: dict[str, Checksum] = {}
        self.is_volatile = False  # some of its output is in this process alone, such as on a GPU

    @contextmanager
    def create(self, name: str) -> Iterator[Callable[[Any], int]]:
        """Yield `append(buffer)`, which returns the buffer's offset and keeps the file's checksum up to date."""
        self.checksums[name] = Checksum()
        with (self.draft / name).open("wb") as file:

            def append(data: Any) -> int:
                before = self.checksums[name]
                self.checksums[name] = before.extended(data)
                if self.checksums[name].size > before.size:
                    file.write(data)
                return before.size

            yield append


@dataclass(frozen=True)
class ResumableTask(Generic[Result]):
    """A task that runs `work` unless its folder already holds the result."""

    folder: Path
    work: Callable[[TaskFolder], Result]

    def __call__(self) -> Result:
        if not (self.folder / RECEIPT).exists():
            task = TaskFolder(self.folder)
            task.draft.mkdir(parents=True)
            try:
                result = self.work(task)
                if task.is_volatile:
                    (task.draft / VOLATILE).touch()
                else:
                    _write_receipt(task, result)
                if _claim(task):
                    return result
            finally:
                shutil.rmtree(task.draft, ignore_errors=True)
        return _read_receipt(self.folder)[1]  # type: ignore[no-any-return]


def release(*files: Path) -> None:
    """Delete finished tasks' files once a later task has its receipt. A mark says that they were not lost."""
    for file in files:
        (file.parent / RELEASED).touch()
        delete_file(file)


def _write_receipt(task: TaskFolder, result: Any) -> None:
    names = (path.relative_to(task.draft).as_posix() for path in task.draft.rglob("*") if path.is_file())
    files = {name: task.checksums.get(name) or Checksum.of_file(task.draft / name) for name in names}
    content = plain_data.dumps((files, result))
    (task.draft / RECEIPT).write_bytes(Checksum().extended(content).crc32.to_bytes(4, "little") + content)


def _read_receipt(folder: Path) -> Any:
    data = (folder / RECEIPT).read_bytes()
    if Checksum().extended(data[4:]).crc32 == int.from_bytes(data[:4], "little"):
        with suppress(ValueError):
            return plain_data.loads(data[4:])
    raise OSError(f"{folder / RECEIPT} is damaged; run the same command again")


def _claim(task: TaskFolder) -> bool:
    """Give the draft its final name. Return False if another attempt at the same task finished first."""
    try:
        task.draft.rename(task.final)
    except OSError:
        if not (task.final / RECEIPT).exists():
            raise
        return False
    return True


def is_intact(folder: Path) -> bool:
    try:
        for name, checksum in _read_receipt(folder)[0].items():
            heartbeat()
            path = folder / name
            was_released = not path.exists() and (path.parent / RELEASED).exists()
            if not was_released and Checksum.of_file(path) != checksum:
                return False
    except (OSError, TypeError, AttributeError):  # the last two: a receipt of another shape
        return False
    return True
