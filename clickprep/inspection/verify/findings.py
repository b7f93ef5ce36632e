"""The results of verifying: a summary if all is well, and otherwise an error."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from clickprep_core.errors import InputError, plural, printable
from clickprep_core.machine import format_size


class Faults(dict[Path, str]):
    """By damaged file, the first cause that was found."""

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        """Record an error in the body as a fault of `path`, and go on."""
        try:
            yield
        except InputError as error:
            cause = str(error).removeprefix(f"{path}:").strip()
            self.setdefault(path, f"line {cause}" if cause[:1].isdigit() else cause)
        except OSError as error:
            self.setdefault(
                path, "is missing" if isinstance(error, FileNotFoundError) else str(error.strerror)
            )


@dataclass(frozen=True, repr=False)
class Verification:
    """An intact dataset, with what was checked and what could not be."""

    path: Path | str  # a URL is text
    files: int
    bytes: int
    rows: dict[str, int]  # by split
    checked: tuple[str, ...]
    unchecked: tuple[str, ...]  # each with the reason

    def to_json(self) -> str:
        return _as_json(self.path, {}, asdict(self))

    def __repr__(self) -> str:
        return f"Verification({str(self.path)!r}, rows={self.rows})"

    def __str__(self) -> str:
        rows = f"{sum(self.rows.values()):,} rows" if self.rows else "no rows"
        size = f"{rows}, {plural(self.files, 'file')}, {format_size(self.bytes)}"
        lines = [f"{self.path}: intact ({size})", f"  checked: {', '.join(self.checked)}"]
        return "\n".join(map(printable, lines + [f"  not checked: {each}" for each in self.unchecked]))


class DamageError(InputError):
    """A dataset that failed verification."""

    def __init__(self, path: Path | str, faults: Mapping[Any, str]) -> None:
        super().__init__(path, faults)
        self.faults = dict(sorted(faults.items()))  # the cause, by damaged file or URL

    def to_json(self) -> str:
        return _as_json(self.args[0], self.faults, {})

    def __str__(self) -> str:
        lines = [f"{self.args[0]}: damage in {plural(len(self.faults), 'file')}"]
        lines += [f"  {path}: {cause}" for path, cause in self.faults.items()]
        return "\n".join(map(printable, lines))


def _as_json(path: Path | str, faults: dict[Any, str], figures: dict[str, Any]) -> str:
    causes = {str(file): cause for file, cause in faults.items()}
    verdict = {"path": str(path), "intact": not faults, "faults": causes}
    return json.dumps({"clickprep_format_version": 1} | figures | verdict, indent=1)
