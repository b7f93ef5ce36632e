"""The scratch folder: where each task works, and what of an earlier run is kept."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import clickprep_core
import preproc
import transcode
from clickprep_core.checksum import Checksum
from clickprep_core.errors import ClickprepError, plural
from clickprep_core.progress import log
from clickprep_core.tasks import Result, Stage
from preproc.work.files import delete_folder
from preproc.work.receipts import DRAFT, RECEIPT, RELEASED, VOLATILE, ResumableTask, TaskFolder, is_intact
from transcode.fingerprint import fingerprint_of


@dataclass(frozen=True)
class Scratch:
    root: Path
    fingerprint: str  # of the job, the engine and whatever sizes its tasks
    prefix: str = ""  # of the stages' names, in an inner job; see `within`

    @property
    def _job(self) -> Path:
        return self.root / f"job-{self.fingerprint}-{_version()}"

    def within(self, name: str) -> Scratch:
        """Give the scratch of an inner job. Its inputs are the outer job's work, so nothing of it outlives that."""
        return replace(self, prefix=f"{self.prefix}{name} ")

    def of_job(self, stage: str, name: object = 0) -> Path:
        """Name a task folder that only a rerun of this very job may reuse."""
        return self._job / f"{self.prefix}{stage}" / str(name)

    def of_input(self, *identity: object) -> Path:
        """Name a task folder that stays valid when other inputs or settings change.

        `identity` is all that the task's result depends on. Its `repr` will do, as only this very code reads scratch.
        """
        name = f"{fingerprint_of(repr(identity))}-{_version()}"
        return self.of_job("inputs", name) if self.prefix else self.root / "inputs" / name

    def tasks(
        self, stage: str, works: Iterable[Callable[[TaskFolder], Result]]
    ) -> list[ResumableTask[Result]]:
        return [ResumableTask(self.of_job(stage, index), work) for index, work in enumerate(works)]

    def run_once(self, stage: str, work: Callable[[TaskFolder], Result]) -> Result:
        """Run a stage's only task in this process, unless an earlier run has left its result."""
        return ResumableTask(self.of_job(stage), work)()

    def keep_only_inputs(self, wanted: Collection[Path]) -> None:
        if not self.prefix:
            for folder in set((self.root / "inputs").glob("*")) - set(wanted):
                shutil.rmtree(folder)

    def forget(self, stage: str) -> None:
        shutil.rmtree(self.of_job(stage).parent, ignore_errors=True)

    def require_as_before(self, name: str, cuts: list[int]) -> None:
        """Check that volatile tasks have cut their work as in any earlier run, whose later tasks were kept."""
        if self.run_once(name, lambda _: cuts) != cuts:
            _drop_job(self._job)
            raise ClickprepError("an earlier run's work does not fit this one; run the same command again")

    def open(self, run: Callable[[Stage[bool]], list[bool]]) -> None:
        """Drop what an earlier run left unfinished, volatile, stale or damaged."""
        job = self._job
        for folder in {*self.root.glob("job-*")} - {job}:
            shutil.rmtree(folder)
        for folder in [*self.root.glob("inputs/*"), *job.glob("*/*")]:
            if DRAFT in folder.name or (folder / VOLATILE).exists():
                shutil.rmtree(folder)
        inputs = sorted(self.root.glob("inputs/*"))
        folders = inputs + sorted(job.glob("*/*"))
        checks = [partial(is_intact, folder) for folder in folders]
        intact = run(Stage.evenly("check earlier work", checks, "tasks")) if checks else []
        if not all(intact):
            log.warning("some of an earlier run's work is damaged, and is done again")
            _drop_job(job)
        for folder, is_whole in zip(inputs, intact, strict=False):
            if not is_whole or ((folder / RELEASED).exists() and not job.exists()):
                shutil.rmtree(folder)
        kept = sum(folder.exists() for folder in folders)
        if kept:
            log.info(f"resuming: {plural(kept, 'finished task')} kept")


@contextmanager
def scratch_folder(root: Path) -> Iterator[None]:
    """Work in a folder that exists. It is removed on success, and after a failure kept if it holds any work."""
    for folder in set(root.iterdir()) - {root / "inputs", *root.glob("job-*")}:
        shutil.rmtree(folder, ignore_errors=True)  # the working files of an engine that was killed
    has_succeeded = False
    try:
        yield
        has_succeeded = True
    except FileNotFoundError as error:
        if not Path(str(error.filename)).is_relative_to(root):
            raise
        # A cleaner or a crash removed a whole task's folder, which the receipts of later tasks do not show.
        for job in list(root.glob("job-*")):
            _drop_job(job)
        raise ClickprepError(f"{error.filename} is gone from scratch; run the same command again") from None
    finally:
        if has_succeeded or not any(root.glob(f"**/{RECEIPT}")):
            delete_folder(root)


def _drop_job(job: Path) -> None:
    """Rename the folder first: if deleting were interrupted, a later run would trust the receipts that are left."""
    if job.exists():
        shutil.rmtree(job.rename(job.with_name(f"dropped-{uuid.uuid4().hex}")), ignore_errors=True)


@cache
def _version() -> str:
    """Scratch files have no format version: only the code that wrote them reads them.

    The release number would not do, as installs from git share one.
    """
    checksum = Checksum()
    for package in (preproc, transcode, clickprep_core):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            checksum = checksum.extended(source.read_bytes())
    return f"{checksum.crc32:08x}"
