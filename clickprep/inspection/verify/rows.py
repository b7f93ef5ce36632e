"""Reading every row of a dataset, and comparing it with the manifest's figures and the keysets.

The readers check framing, ids and hotness; this checks counts and values.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.data_files import DataFile, lacks_a_cardinality, leaves_features_out
from clickprep.inspection.recorded import Recorded
from clickprep.inspection.verify.findings import Faults
from clickprep.inspection.verify.vocabularies import Occurrences
from clickprep_core.errors import InputError
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from transcode.batch import Batch, Ids, MultiHot, Slot
from transcode.dataset import Dataset
from transcode.formats import base
from transcode.formats.options import FormatOptions
from transcode.formats.ragged import values_of
from transcode.formats.registry import FORMATS

TASK_ROWS = 1 << 22
BLOCK_KEYS = 1 << 20
DIRECT_KEYS = 1 << 27  # up to here, each possible key gets a flag of one byte
_MOST_SPARSENESS = 4  # so does each key of a larger range, if the keyset lists at least one in this many


@dataclass
class RowTotals:
    """The figures of all rows read so far, to compare with what the dataset says of them."""

    recorded: Recorded
    counted_splits: Sequence[str]  # whose ids go into `occurrences`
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
        stated = recorded.slot(slot.name)
        if split in stated.get("items", {}) and slot.min_hot == 0:
            figures[f"items of {slot.name}"] = stated["items"][split]
        # The rows show unknown tokens if these have ids of their own and `pad` has cut none off, or if id 0
        # stands for nothing else, such as a missing token or padding.
        has_own_ids = stated.get("unknown") and stated.get("longest", 0) <= slot.max_hot
        is_zero_unknown = slot.min_hot == 0 and not stated.get("missing_items")
        if split in stated.get("unknown_rows", {}) and (has_own_ids or is_zero_unknown):
            figures[f"rows with an unknown {slot.name}"] = stated["unknown_rows"][split]
    return figures


def count_rows(files: Sequence[DataFile], faults: Faults) -> int | None:
    """Count a split's rows; None if damage hides them. A chunk whose count differs from most is a fault."""
    chunks: dict[int, list[DataFile]] = defaultdict(list)
    rows: dict[Path, int] = {}
    for file in files:
        chunks[file.chunk].append(file)
        if file.path not in faults:
            with faults.recording(file.path):
                rows[file.path] = file.reader.rows
            spec_keys = tuple(f"{file.reader.spec.path}: {key}" for key in ("source_spec", "feature_spec"))
            if faults.get(file.path, "").startswith(spec_keys):  # the spec or the flags are at fault
                raise InputError(faults.pop(file.path))
    whole = [chunk for chunk in chunks.values() if all(file.path in rows for file in chunk)]
    lengths = {chunk[-1].path: sum(rows[file.path] for file in chunk) for chunk in whole}
    if not lengths:
        return None if files else 0
    votes = Counter(lengths.values())
    other, usual = max(lengths.items(), key=lambda item: (votes[item[1]], item[1]))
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
    faults = Faults()
    schema, width, keyset = file.reader.schema, _width(file), totals.keysets.get(file.split)
    counted = [slot.name for slot in schema.slots] if file.split in totals.counted_splits else []
    occurrences = {n: replace(totals.occurrences[n], hash_sum=0) for n in counted if n in totals.occurrences}
    is_binary = np.array([totals.recorded.is_binary.get(name, False) for name in schema.labels], bool)
    figures: Counter[str] = Counter()
    with faults.recording(file.path):
        for batch in file.reader.read(start, stop, base.read_rows(schema)):
            _check_values(file, batch, start, is_binary)
            figures["clicks"] += int(np.count_nonzero(batch.labels))
            for slot, ids in zip(schema.slots, batch.ids, strict=True):
                if slot.name in occurrences:
                    occurrences[slot.name].add_ids(values_of(ids))
                if keyset:
                    keyset.add(slot.name, values_of(ids))
                if "unknown_rows" in (stated := totals.recorded.slot(slot.name)):
                    figures[f"rows with an unknown {slot.name}"] += _unknown_rows(
                        ids, stated.get("unknown", 0)
                    )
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


def keyset_path(dataset: Dataset, split: str) -> Path | None:
    file_list = dataset.file_list(split)
    return path if file_list and (path := file_list.with_suffix(".keyset")).is_file() else None


def keyset_offsets(dataset: Dataset) -> dict[str, int] | None:
    """Give what a keyset adds to each slot's ids; None if the dataset does not say."""
    slots, options = dataset.schema.slots, dataset.format_options
    if leaves_features_out(dataset):
        return None
    if FORMATS[dataset.format].hugectr_reader == "Parquet":
        # Its reader adds the offsets, so the keyset has them. Other programs' keysets vary in this and in width.
        if dataset.manifest is None or lacks_a_cardinality(dataset):
            return None
        options = FormatOptions(slot_offsets=True)
    return dict(zip((slot.name for slot in slots), base.key_offsets(dataset.schema, options), strict=True))


class KeysetCheck:
    """Flags the keys that rows hold, to compare them with a keyset. Threads may share it, as each flag is a byte."""

    def __init__(self, path: Path, dataset: Dataset, offsets: dict[str, int]) -> None:
        self.path, self._offsets = path, offsets
        # HugeCTR's own converters write keys in any order, and may write one keyset for all splits.
        self._is_exact = dataset.manifest is not None
        key_type = np.dtype(np.uint32 if dataset.format_options.key_bits == 32 else np.int64)
        if (size := path.stat().st_size) % key_type.itemsize:
            raise InputError(f"holds {size:,} bytes, which is no whole number of {key_type} keys")
        keys = np.asarray(np.memmap(path, key_type, "r")) if size else np.empty(0, key_type)
        self._keys = keys if self._is_exact else np.unique(keys)
        self._require_ascending()
        key_count = max((offsets[s.name] + s.cardinality for s in dataset.schema.slots), default=0)
        self._is_direct = key_count <= max(DIRECT_KEYS, _MOST_SPARSENESS * len(keys))
        self._flags = np.zeros(key_count if self._is_direct else len(self._keys), bool)
        self._absent: set[int] = set()

    def add(self, slot: str, ids: NDArray[np.integer[Any]]) -> None:
        if self._is_direct:
            self._flags[self._offsets[slot] :][ids] = True
            return
        keys = np.sort(ids).astype(np.int64) + self._offsets[slot]
        places = self._keys.searchsorted(keys.astype(self._keys.dtype))
        is_listed = places < len(self._keys)
        is_listed[is_listed] = self._keys[places[is_listed]] == keys[is_listed]
        self._flags[places[is_listed]] = True
        self._absent.update(keys[~is_listed][:1].tolist())

    def finish(self) -> None:
        """Refuse a keyset that differs from the keys that were added."""
        unused: list[int] = []
        for start in range(0, len(self._keys), BLOCK_KEYS):
            keys = self._keys[start : start + BLOCK_KEYS]
            places = keys if self._is_direct else np.arange(start, start + len(keys))
            is_used = (places >= 0) & (places < len(self._flags))
            inside = places[is_used]
            is_used[is_used] = self._flags[inside]
            self._flags[inside] = False
            unused += keys[~is_used][:1].tolist()
        if self._flags.any():  # the flags of listed keys have been cleared
            self._absent.add(int(self._flags.argmax()))
        if self._absent:
            raise InputError(f"lacks key {min(self._absent)}, which a row holds")
        if unused and self._is_exact:
            raise InputError(f"holds key {unused[0]}, which is in no row")

    def _require_ascending(self) -> None:
        for start in range(0, len(self._keys), BLOCK_KEYS):
            keys = self._keys[start : start + BLOCK_KEYS + 1]
            if (is_unordered := keys[1:] <= keys[:-1]).any():
                at = int(is_unordered.argmax()) + 1
                raise InputError(f"record {start + at + 1}: key {keys[at]} is not above the key before")
