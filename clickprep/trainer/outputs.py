"""What a run leaves: its result, its JSON log, and the check of the paths that it will write."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from clickprep.trainer.scoring import Latency, Scores, figures
from clickprep.trainer.settings import Settings
from clickprep_core.durable import replacing
from clickprep_core.errors import InputError, plural
from clickprep_core.location import local_path

FORMAT_VERSION = 1
_VERSION_KEY = "clickprep_log_version"
_SECONDS_BETWEEN_SAVES = 10.0


@dataclass(frozen=True, repr=False)
class Result:
    test: Scores | None = None  # of the first label; None after an inference benchmark
    steps: int = 0
    rows_per_second: float | None = None  # of training; of scoring in test mode
    latencies: tuple[Latency, ...] = ()
    test_by_label: dict[str, Scores] = field(default_factory=dict, hash=False)

    def __repr__(self) -> str:
        shown = [f"test {metric} {value}" for metric, value in figures(self.test_by_label)]
        return f"Result({', '.join(shown) or plural(len(self.latencies), 'batch size')}, {plural(self.steps, 'step')})"

    def summary(self) -> str:
        lines = [
            f"batch {t.batch_size}: mean {t.mean_seconds * 1e3:.3f} ms, 99th percentile "
            f"{t.p99_seconds * 1e3:.3f} ms, {t.rows_per_second:,.0f} rows/s"
            for t in self.latencies
        ]
        if self.rows_per_second:
            lines.append(f"throughput: {self.rows_per_second:,.0f} rows/s")
        lines += [f"test {metric}: {value}" for metric, value in figures(self.test_by_label)]
        return "\n".join(lines)


class RunLog:
    def __init__(self, settings: Settings) -> None:
        self._path = local_path(settings.log_path) if settings.log_path else None
        self._head = {_VERSION_KEY: FORMAT_VERSION, "settings": asdict(settings)}
        self._sync = settings.sync
        self._events: list[dict[str, Any]] = []
        self._started = self._saved = time.monotonic()
        if self._path:
            require_writable(self._path, "training log", _is_log)

    def add(self, event: str, **figures: Any) -> None:
        now = time.monotonic()
        self._events.append({"event": event, "seconds": round(now - self._started, 3), **figures})
        if now - self._saved >= _SECONDS_BETWEEN_SAVES:
            self.save(result=None)

    def save(self, result: dict[str, Any] | None) -> None:
        self._saved = time.monotonic()
        if self._path:
            with replacing(self._path, sync=self._sync) as file:
                document = {**self._head, "events": self._events, "result": result}
                file.write(json.dumps(document, indent=1).encode() + b"\n")


def _is_log(path: Path) -> bool:
    """Look at the first key alone, as the file may be a huge one of the user's."""
    with path.open("rb") as file:
        return file.read(64).split()[:2] == [b"{", f'"{_VERSION_KEY}":'.encode()]


def require_writable(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Refuse a path that cannot be written, or that holds anything but an empty file or one of this kind."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a plain file")
        if path.exists() and path.stat().st_size and not is_of_kind(path):
            raise InputError(f"{path} is in the way and is no {kind}; move it or choose another path")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
