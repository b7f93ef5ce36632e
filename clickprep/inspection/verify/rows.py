"""Reading every row. The readers check framing, ids and hotness; this checks counts and values."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.data_files import DataFile
from clickprep.inspection.recorded import Recorded
from clickprep.inspection.verify.findings import Faults, recording_faults
from clickprep.inspection.verify.keyset import KeysetCheck
from clickprep.inspection.verify.occurrences import Occurrences
from clickprep_core.errors import InputError
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from transcode.batch import Batch, Ids, MultiHot, Slot
from transcode.formats import base
from transcode.formats.ragged import values_of

TASK_ROWS = 1 << 22


@dataclass
class RowTotals:
    """The figures of all rows read so far, to hold against what the dataset says of them."""

    recorded: Recorded
    counted_splits: Collection[str]  # whose ids go into `occurrences`
    occurrences: dict[str, Occurrences]  # by slot, for those that have counts to compare
    keysets: dict[str, KeysetCheck]  # by split
    figures: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by split
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, split: str, figures: Counter[str], occurrences: dict[str, Occurrences]) -> None:
        with self._lock:
            self.figures[split].update(figures)
            for name, found in occurrences.items():
                self.occurrences[name].add(found)


def recorded_figures(recorded: Recorded, slots: Sequence[Slot], split: str) -> dict[str, int]:
    """Pick the manifest's figures that the rows of a split must give, named as in `RowTotals.figures`."""
    figures = {"clicks": recorded.clicks[split]} if split in recorded.clicks else {}
    for slot in slots:
        own = recorded.slot(slot.name)
        if split in own.get("items", {}) and slot.min_hot == 0:
            figures[f"items of {slot.name}"] = own["items"][split]
        # Id 0 also stands for a missing token and for padding, and `pad` may cut the unknown item off.
        is_plain = own.get("unknown") and own.get("longest", 0) <= slot.max_hot
        has_no_gaps = slot.min_hot == 0 and not own.get("missing_items")
        if split in own.get("unknown_rows", {}) and (is_plain or has_no_gaps):
            figures[f"rows with an unknown {slot.name}"] = own["unknown_rows"][split]
    return figures


def count_rows(files: Sequence[DataFile], faults: Faults) -> int | None:
    """Count a split's rows; None if damage hides them. Chunks that differ from the rest are faults."""
    chunks: dict[int, list[DataFile]] = defaultdict(list)
    rows: dict[Path, int] = {}
    for file in files:
        chunks[file.chunk].append(file)
        if file.path not in faults:
            with recording_faults(file.path, faults):
                rows[file.path] = file.reader.rows
            spec_keys = tuple(f"{file.reader.spec.path}: {key}" for key in ("source_spec", "feature_spec"))
            if faults.get(file.path, "").startswith(spec_keys):  # the spec or the flags are at fault
                raise InputError(faults.pop(file.path))
    whole = [chunk for chunk in chunks.values() if all(file.path in rows for file in chunk)]
    lengths = {chunk[-1].path: sum(rows[file.path] for file in chunk) for chunk in whole}
    if not lengths:
        return None if files else 0
    votes = Counter(lengths.values())
    usual, other = max(((count, path) for path, count in lengths.items()), key=lambda e: (votes[e[0]], e[0]))
    for path, count in lengths.items():
        if count != usual:
            faults[path] = f"its features end after {count:,} rows, but those of {other} after {usual:,}"
    return usual


def check_rows(files: Sequence[DataFile], totals: RowTotals, faults: Faults, workers: int) -> None:
    ranges = []
    for file in files:
        if file.path not in faults:
            rows, step = file.reader.rows, max(TASK_ROWS, 16 * file.reader.seek_rows)
            ranges += [(file, start, min(start + step, rows)) for start in range(0, rows, step)]
    tasks = [partial(_check_range, *each, totals) for each in ranges]
    weights = [(stop - start) * _width(file) for file, start, stop in ranges]
    for found in run_on_threads(Stage("reading", tasks, weights, "fields"), workers):
        for path, cause in found.items():
            faults.setdefault(path, cause)


def _width(file: DataFile) -> int:
    return len(base.feature_names(file.reader.schema))


def _check_range(file: DataFile, start: int, stop: int, totals: RowTotals) -> Faults:
    """Check some rows of a file. Faults are returned, so that the earliest wins whatever the timing."""
    faults: Faults = {}
    schema, width, keyset = file.reader.schema, _width(file), totals.keysets.get(file.split)
    counted = [slot.name for slot in schema.slots] if file.split in totals.counted_splits else []
    occurrences = {n: replace(totals.occurrences[n], hash_sum=0) for n in counted if n in totals.occurrences}
    is_binary = np.array([totals.recorded.is_binary.get(name, False) for name in schema.labels], bool)
    figures: Counter[str] = Counter()
    with recording_faults(file.path, faults):
        for batch in file.reader.read(start, stop, base.read_rows(schema)):
            _check_values(file, batch, start, is_binary)
            figures["clicks"] += int(np.count_nonzero(batch.labels))
            for slot, ids in zip(schema.slots, batch.ids, strict=True):
                if slot.name in occurrences:
                    occurrences[slot.name].add_ids(values_of(ids))
                if keyset:
                    keyset.add(slot.name, values_of(ids))
                if "unknown_rows" in (own := totals.recorded.slot(slot.name)):
                    figures[f"rows with an unknown {slot.name}"] += _unknown_rows(ids, own.get("unknown", 0))
                figures[f"items of {slot.name}"] += len(values_of(ids))
            start += len(batch)
            heartbeat(len(batch) * width)
    totals.add(file.split, figures, occurrences)
    return faults


def _unknown_rows(ids: Ids, unknown: int) -> int:
    """Count the rows with an id from 1 to `unknown`, or with id 0 if no ids are set aside."""
    values = values_of(ids).astype(np.int64, copy=False)
    places = np.flatnonzero((values >= min(unknown, 1)) & (values <= unknown))
    return len(np.unique(ids.offsets.searchsorted(places, "right")) if isinstance(ids, MultiHot) else places)


def _check_values(file: DataFile, batch: Batch, first_row: int, is_binary: NDArray[np.bool_]) -> None:
    schema, labels = file.reader.schema, batch.labels
    checks = [
        (schema.labels, labels, np.isfinite(labels), "finite"),
        (schema.labels, labels, (labels == 0) | (labels == 1) | ~is_binary, "0 or 1"),
        (schema.dense, batch.dense, np.isfinite(batch.dense), "finite"),
    ]
    if schema.weight and batch.weights is not None:
        weights = batch.weights[:, None]
        checks.append(((schema.weight,), weights, np.isfinite(weights), "finite"))
    for names, values, is_good, expected in checks:
        if not is_good.all():
            row, column = np.argwhere(~is_good)[0]
            cause = f"{names[column]} holds {values[row, column]!s}, which is not {expected}"
            raise InputError(f"record {first_row + row + 1}: {cause}")
