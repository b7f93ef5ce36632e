"""Publishing without a manifest, as these trainers read every file in a folder as records."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.text.source import Source
from transcode.output.folder import Folder


class PlainFolder(Folder):
    """A folder whose new files appear only once all are complete. They replace files of the same names."""

    @contextmanager
    def publishing(self, names: Collection[str], indexes: Collection[str] = ()) -> Iterator[Path]:
        """Yield a folder in which to write the files.

        A trainer starts from `indexes`, so the old ones are deleted first and the new ones are moved in last.
        """
        with self.holding("text", needs_utf8=False):
            for name in (*names, *indexes):
                (self.staging / name).parent.mkdir(parents=True, exist_ok=True)
            yield self.staging
            self._sync_files(self.staging, [*names, *indexes])
            self._keeps_work = True  # from here on, the work folder is the sign of a run that was cut short
            for group in (indexes, names):
                for name in group:
                    (self.folder / name).unlink(missing_ok=True)
                self._sync_folders(self.folder, group)
            for group in (names, indexes):
                self._move_into_place(group, group)

    def require_only(self, names: Collection[str]) -> None:
        """Refuse other files beside these shards, as the next stage would read them too."""
        ours = {self.folder / name for name in names}
        for folder in sorted({path.parent for path in ours}):
            for path in sorted(folder.glob("*")):
                if path not in ours and not path.name.startswith("."):
                    raise InputError(
                        f"{path} is none of this run's shards, but would be read with them; "
                        "move it, or choose another --output_dir"
                    )

    def _recover(self, fingerprint: str, overwrite: bool) -> None:
        self._finish_commit()  # of a dataset that shares the folder, before its staged files are cleared


def require_replaceable(outputs: Iterable[Path], inputs: Iterable[Source]) -> None:
    """Refuse to write a file twice, over an input, or over anything but a file."""
    read = {Path(source.location.path).resolve() for source in inputs}
    written = set()
    for path in outputs:
        if (resolved := path.resolve()) in written:
            raise InputError(f"{path} would be written twice; give each output a name of its own")
        written.add(resolved)
        if resolved in read:
            raise InputError(f"{path} is an input too; choose another output")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is in the way, and is not a file; choose another output")
        if blocking := [parent for parent in path.parents if parent.is_file()]:
            raise InputError(f"{blocking[0]} is a file where the output needs a folder; move it")
