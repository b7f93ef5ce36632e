"""Checking vocabularies against the rules that give out ids, and their counts against the rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep.inspection.recorded import Recorded, VocabularyFile
from clickprep.inspection.verify.findings import Faults
from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.errors import InputError
from clickprep_core.tasks import heartbeat
from transcode.formats.parquet import opened
from transcode.manifest import Manifest

_COLUMNS = {"token": "string", "id": "int32", "count": "int64"}
BATCH_ROWS = 1 << 16
EXACT_IDS = 4096  # the most frequent ids, which get a counter each


class VocabularyCheck:
    """A vocabulary file, and what the manifest says of it."""

    def __init__(self, vocabulary: VocabularyFile, recorded: Recorded) -> None:
        self.vocabulary, self.slot = vocabulary, vocabulary.slots[0]
        figures = recorded.slot(self.slot.name)
        self._unknown = figures.get("unknown")  # None if only the file can tell
        # The tokens of `start_from` come first, without counts or order.
        self._given = figures.get("given_tokens", 0)
        self._frequency_limit = figures.get("frequency_limit", 1)
        self.generations: list[int] | None = None  # the tokens in each sorted stretch, if that is known
        if self._unknown is not None:
            self.generations = figures.get("generations", [self.slot.cardinality - 1 - self._unknown])

        # A past's tokens were counted in their own rows, perhaps in a column that the dataset does not hold.
        pasts = {slot.name: recorded.slot(slot.name).get("counted") for slot in vocabulary.slots}
        self.counted_slots = [slot for slot in vocabulary.slots if not pasts[slot.name]]
        self.first_counted: int | None = (
            None  # the counts of ids from here on are those of the dataset's rows
        )
        if "own" not in pasts.values():
            if "histogram" in figures:
                self.first_counted = 1 + (self._unknown or 0)
            elif "new_tokens" in figures:
                self.first_counted = self.slot.cardinality - figures["new_tokens"]
        is_cut = any(recorded.slot(slot.name).get("longest", 0) > slot.max_hot for slot in self.counted_slots)
        self.may_be_fewer = is_cut or recorded.dropped_negatives > 0  # tokens were dropped after counting

    def no_occurrences(self) -> Occurrences:
        return Occurrences(self.slot.cardinality, self.first_counted or 1)

    def run(self, found: dict[str, Occurrences], splits: Sequence[str], faults: Faults) -> None:
        """Check the file, and its counts against what was `found`, by slot, in the rows of `splits`."""
        if self.vocabulary.path in faults:
            return
        with faults.recording(self.vocabulary.path):
            in_file, in_rows = self._check_file(), self.no_occurrences()
            names = [slot.name for slot in self.counted_slots]
            if names and all(name in found for name in names):
                for name in names:
                    in_rows.add(found[name])
                if difference := in_file.difference(in_rows, self.may_be_fewer):
                    raise InputError(f"{difference} in {' and '.join(names)} of {', '.join(splits)}")

    def _check_file(self) -> Occurrences:
        """Check the file by itself, and return its counts."""
        slot, counts, tokens = self.slot, self.no_occurrences(), 0
        last: list[pa.RecordBatch] = []  # the row before the batch
        with opened(self.vocabulary.path) as file:
            if {each.name: str(each.type) for each in file.schema_arrow} != _COLUMNS:
                raise InputError("expected the columns token (string), id (int32) and count (int64)")
            first_id = self.vocabulary.first_id(file) if self._unknown is None else 1 + self._unknown
            starts = list(accumulate(self.generations or (), initial=first_id))
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(BATCH_ROWS, [group], use_threads=False):
                    self._check_records(batch, tokens + 1, first_id)
                    if self.generations:
                        joined = pa.Table.from_batches([*last, batch]).combine_chunks().to_batches()[0]
                        _check_order(joined, starts[:-1], first_id + self._given)
                    counts.add_counts(first_id + tokens, to_numpy(batch["count"]))
                    tokens, last = tokens + len(batch), [batch[-1:]]
                    heartbeat(len(batch))
        held = f"holds {tokens:,} tokens"
        if first_id + tokens != slot.cardinality:
            more = "one more" if first_id == 1 else f"{first_id:,} more"
            raise InputError(f"{held}, but {slot.name} has the cardinality {slot.cardinality:,}, not {more}")
        if self.generations and sum(self.generations) != tokens:
            raise InputError(f"{held}, but its generations add up to {sum(self.generations):,}")
        return counts

    def _check_records(self, batch: pa.RecordBatch, record: int, first_id: int) -> None:
        """Check the records from number `record` on. Record 1 has `first_id`."""
        batch.validate(full=True)  # tokens are UTF-8
        if any(column.null_count for column in batch.columns):
            raise InputError(f"records {record} to {record + len(batch) - 1}: a value is null")
        ids, counts, limit = to_numpy(batch["id"]), to_numpy(batch["count"]), self._frequency_limit
        if (at := _first(ids != np.arange(len(ids)) + first_id + record - 1)) is not None:
            raise InputError(f"record {record + at}: has id {ids[at]}, but ids run from {first_id} in order")
        if (at := _first((counts < limit) & (ids >= first_id + self._given))) is not None:
            raise InputError(f"id {ids[at]}: its count of {counts[at]} is below the limit of {limit}")
        if (at := _first(to_numpy(pc.binary_length(batch["token"])) == 0)) is not None:
            raise InputError(f"id {ids[at]}: its token is empty, which means missing")


def counted_splits(manifest: Manifest | None, recorded: Recorded, whole: Collection[str]) -> list[str]:
    """List the splits that the vocabularies were counted over, if all of their rows are here."""
    is_extension = any("new_tokens" in each for each in recorded.slots.values())
    if manifest is None or not (recorded.counted or is_extension):
        return []
    is_train = manifest.recipe.get("fit_on") == "train"
    counted = ["train"] if is_train else [split for split, rows in manifest.rows.items() if rows]
    return counted if set(counted) <= set(whole) else []


def describe_unchecked(
    checks: Sequence[VocabularyCheck], recorded: Recorded, is_compared: bool
) -> Iterator[str]:
    if any(each.generations is None for each in checks):
        yield "the vocabulary's order, as it is not known whether it was extended"
    if not is_compared:
        yield "the vocabulary's counts, which are not known to be those of these rows"
        return
    if names := [each.slot.name for each in checks if each.first_counted is None]:
        yield f"the counts of {', '.join(names)}, which are those of a column that only a past reads"
    if recorded.statistics.get("extends"):
        yield "the counts of the tokens that were there before --extend, which are those of earlier logs"
    if names := [each.slot.name for each in checks if each.may_be_fewer]:
        cause = "`negatives` dropped rows" if recorded.dropped_negatives else "`pad` cut lists"
        yield f"the counts of {', '.join(names)} beyond an upper bound, as {cause} after counting"


def _check_order(batch: pa.RecordBatch, starts: list[int], first_ranked: int) -> None:
    """Check the order of rank from the id `first_ranked` on. It begins anew at each id in `starts`."""
    tokens, ids, counts = batch["token"], to_numpy(batch["id"]), to_numpy(batch["count"])
    follows = ~np.isin(ids[1:], starts) & (ids[1:] > first_ranked)
    if (at := _first(follows & (counts[1:] > counts[:-1]))) is not None:
        raise InputError(f"id {ids[at + 1]}: its count of {counts[at + 1]} is above that of the id before")
    is_unordered = to_numpy(pc.less_equal(tokens[1:], tokens[:-1]).cast(pa.uint8())).view(bool)
    if (at := _first(follows & is_unordered & (counts[1:] == counts[:-1]))) is not None:
        raise InputError(
            f"id {ids[at + 1]}: ties with the id before, but its token does not sort after that one"
        )


def _first(marks: NDArray[Any]) -> int | None:
    return int(marks.argmax()) if marks.any() else None


@dataclass
class Occurrences:
    """How often ids occur, in little memory: a counter for each of the first ids, and a sum of all ids' hashes.

    The hash is a bijection, so one changed id always changes the sum; many changes cancel only by chance.
    """

    cardinality: int
    first_id: int = 1  # lower ids are not counted
    first: NDArray[np.int64] = field(init=False)  # by rank: 1 for `first_id`, and 0 for the lower ids
    hash_sum: int = 0

    def __post_init__(self) -> None:
        self.first = np.zeros(min(max(self.cardinality - self.first_id, 0) + 1, EXACT_IDS), np.int64)

    def add_ids(self, ids: NDArray[np.integer[Any]]) -> None:
        if self.first_id > 1:
            ids = np.maximum(ids.astype(np.int64) - (self.first_id - 1), 0)
        if self.cardinality > EXACT_IDS:
            self.hash_sum += int(_hashed(ids).sum())
            ids = np.minimum(ids, EXACT_IDS, dtype=np.int64, casting="unsafe")
        self.first += np.bincount(ids.astype(np.intp, copy=False), minlength=len(self.first))[:EXACT_IDS]

    def add_counts(self, first_id: int, counts: NDArray[np.int64]) -> None:
        """Add the counts of consecutive ids, from `first_id` on."""
        counts = counts[max(self.first_id - first_id, 0) :]
        rank = max(first_id - self.first_id, 0) + 1
        counters = self.first[rank : rank + len(counts)]
        counters += counts[: len(counters)]
        if self.cardinality > EXACT_IDS:
            hashes = _hashed(np.arange(rank, rank + len(counts)))
            self.hash_sum += int((hashes * counts.astype(np.uint64)).sum())

    def add(self, other: Occurrences) -> None:
        self.first += other.first
        self.hash_sum += other.hash_sum

    def difference(self, data: Occurrences, may_be_fewer: bool) -> str | None:
        """Say how `data` differs from these counts, if it does. Id 0 has no count in a vocabulary."""
        counts, found, shift = self.first[1:], data.first[1:], self.first_id
        if (differs := counts < found if may_be_fewer else counts != found).any():
            at = differs.argmax()
            return f"id {at + shift} has the count {counts[at]:,}, but occurs {found[at]:,} times"
        if not may_be_fewer and (self.hash_sum - data.hash_sum) % 2**64:
            return f"some id from {EXACT_IDS - 1 + shift:,} up does not occur as often as its count says"
        return None


def _hashed(ids: NDArray[np.integer[Any]]) -> NDArray[np.uint64]:
    """Hash ids one to one. Id 0 gives 0, so it adds nothing to a sum."""
    hashes = ids.astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        hashes *= np.uint64(multiplier)
        hashes ^= hashes >> np.uint64(31)
    return hashes
