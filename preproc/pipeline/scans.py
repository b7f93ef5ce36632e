"""Scans: what keyed steps make of the rows of some keys, which `keyed.py` brings together.

The answers go back to the rows in buckets of consecutive ordinals. A key's next list repeats most of the one before.
So within a bucket a row sends only its length and its new items, and its list is the last so many of all the items
that have come up to there.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import as_array, batch_of, is_null, list_offsets, to_arrow, to_numpy
from clickprep_core.errors import InputError
from preproc.features.feature import Feature
from preproc.features.row_splits import ordinal_hashes
from preproc.features.steps.base import ROW_TIME
from preproc.features.steps.keyed import FOREVER, Events, Past, Target
from preproc.features.steps.lists import Cut, lists_in
from preproc.features.steps.reductions import Count, Ranges, Sum, smoothed_means
from preproc.features.steps.time import microseconds
from preproc.logs.values import Numbers
from preproc.lookup.keyed_rows import KEY, TIME
from preproc.pipeline.pieces import (
    INPUT_ORDER,
    PartlyAppliedFeature,
    Segment,
    event_column,
    key_column,
    operand_column,
    values_in,
)
from preproc.shuffle.host import order_of_places
from preproc.shuffle.records import ShufflePlan
from preproc.work.receipts import TaskFolder
from preproc.work.runs import Runs, RunWriter, sorted_by_bucket
from preproc.work.sizing import Sizing, cut_by_size

_EVENT_BYTES = 120  # with the copies that joining and ordering them takes
_LEAST_ROOM = 64 << 20
ORDINAL = "ordinal"  # of the row that gets the answer; -1 for one that `where` dropped
_PLACE = "place"  # within the bucket
_COPIES = 6  # of a bucket's rows that later stages hold at once
_USUAL_ROWS = 1 << 16
# The rows that a bucket should get from each of a scan's tasks, or reading it is mostly overhead.
_ROWS_PER_TASK = 1024


class Lists(NamedTuple):
    items: pa.Array
    ranges: Ranges


class Answers(NamedTuple):
    ordinals: NDArray[np.int64]
    values: Sequence[Numbers | Lists]  # for each feature


@dataclass(frozen=True)
class SortedRows:
    """A scan's rows, in the order in which `Events` holds them."""

    batch: pa.RecordBatch  # as they came
    order: NDArray[np.intp]
    keys: NDArray[np.int32]
    times: NDArray[np.int64]

    @classmethod
    def of(cls, batch: pa.RecordBatch, keys: NDArray[np.int32], by_input_order: bool) -> SortedRows:
        """Sort by key, by time, and perhaps by input order. Logs in order of time need only one counting sort."""
        order = None
        for name in (INPUT_ORDER, TIME) if by_input_order else (TIME,):
            values = to_numpy(batch[name]) if order is None else to_numpy(batch[name]).take(order)
            if (values[1:] < values[:-1]).any():
                own = np.argsort(values, kind="stable")
                order = own if order is None else order.take(own)
        by_key, _ = sorted_by_bucket(keys if order is None else keys.take(order), int(keys.max()) + 1)
        order = by_key.astype(np.intp) if order is None else order.take(by_key)
        return cls(batch, order, keys.take(order), to_numpy(batch[TIME]).take(order))

    def events(self, feature: int) -> Events:
        is_event, places = to_numpy(self.batch[f"is event {feature}"]), (self.order, self.keys, self.times)
        if not is_event.all():
            own = np.flatnonzero(is_event.view(bool).take(self.order))
            places = self.order.take(own), self.keys.take(own), self.times.take(own)
        order, keys, times = places
        values = self.batch[f"value {feature}"].take(to_arrow(order))
        return Events(keys, times, values, np.ones(len(keys), np.int64))

    def to_answer(self) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
        """Give the ordinals, keys and times of the rows that want an answer."""
        ordinals = to_numpy(self.batch[ORDINAL]).take(self.order)
        own = slice(None) if ordinals.min() >= 0 else np.flatnonzero(ordinals >= 0)
        return ordinals[own], self.keys[own], self.times[own]


@dataclass(frozen=True)
class Scan(ABC):
    features: tuple[PartlyAppliedFeature, ...]  # each waits at a keyed step, and all have one key

    @abstractmethod
    def rows(self, batch: pa.RecordBatch, segment: Segment, ordinals: NDArray[np.int64]) -> dict[str, Any]:
        """Give the columns that it needs of derived rows: the key, the time, the order, and each feature's events."""

    @abstractmethod
    def run(self, read: Callable[[], Iterator[SortedRows]], states: list[Events]) -> Iterator[Answers]:
        """Answer the rows, which `read` gives in slices of time, and bring each feature's state up to date."""

    @abstractmethod
    def value_type(self, feature: PartlyAppliedFeature) -> pa.DataType:
        """Give the type of the values in the feature's events."""

    @property
    def list_sizes(self) -> list[int]:
        """The most items in an answer for each feature; 0 where that is a number."""
        return [0] * len(self.features)


@dataclass(frozen=True)
class PastScan(Scan):
    logs_end: int
    room: int = field(repr=False)  # bytes for the events that one slice of time leaves to the next

    @property
    def steps(self) -> list[Past]:
        return [cast(Past, each.waiting) for each in self.features]

    @property
    def list_sizes(self) -> list[int]:
        return [step.then.count if isinstance(step.then, Cut) else 0 for step in self.steps]

    def value_type(self, feature: PartlyAppliedFeature) -> pa.DataType:
        return feature.feature.event_type

    def rows(self, batch: pa.RecordBatch, segment: Segment, ordinals: NDArray[np.int64]) -> dict[str, Any]:
        keys = batch[key_column(self.steps[0].by)]
        order = to_numpy(batch[INPUT_ORDER]) + segment.piece.chunk.rows_before
        times = microseconds(to_numpy(batch[operand_column(ROW_TIME)]))
        columns = {KEY: keys, TIME: times, INPUT_ORDER: order}
        for at, each in enumerate(self.features):
            meets = to_numpy(batch[event_column(each.feature)]).view(bool)
            values, is_event = each.feature.as_events(keys, as_array(each.values(batch)[0]), meets)
            columns |= {f"value {at}": values, f"is event {at}": is_event.view(np.uint8)}
        return columns

    def run(self, read: Callable[[], Iterator[SortedRows]], states: list[Events]) -> Iterator[Answers]:
        now = None
        for rows in read():
            ordinals, keys, times = rows.to_answer()
            values: list[Numbers | Lists] = []
            if now is not None:
                states[:] = self._needed(states, now)
                self._require_room(states)
            for at, step in enumerate(self.steps):
                events = states[at] = states[at].followed_by(rows.events(at))
                ranges = step.seen(events, keys, times)
                if isinstance(step.then, Cut):
                    values.append(Lists(events.values, step.then.narrowed(ranges)))
                else:
                    values.append(step.then.of_ranges(events.values, events.counts, ranges))
            now = int(rows.times.max())
            yield Answers(ordinals, values)
        states[:] = self._needed(states, self.logs_end)

    def _needed(self, states: Sequence[Events], now: int) -> list[Events]:
        return [step.needed(state, now) for step, state in zip(self.steps, states, strict=True)]

    def _require_room(self, states: Sequence[Events]) -> None:
        counts = [len(state.keys) for state in states]
        if sum(counts) * _EVENT_BYTES > max(self.room, _LEAST_ROOM):
            raise InputError(
                f"{self.features[np.argmax(counts)].feature.name}: its span holds over {max(counts):,} events of one "
                "key or a few, which do not fit in a worker's memory; shorten it, or raise --memory-limit"
            )


@dataclass(frozen=True)
class TokenScan(Scan):
    """The scan of one `frequency` or `target`. A row's fold stands for its time, and other splits come last."""

    counted_splits: tuple[str, ...]  # none if the state is a saved one
    label: Feature | None = None  # that `target` counts
    seed: int = 0
    label_means: tuple[float, ...] = ()  # outside each fold, and then of all train

    def value_type(self, feature: PartlyAppliedFeature) -> pa.DataType:
        return pa.float64() if isinstance(feature.waiting, Target) else pa.null()

    def folds(self, segment: Segment, ordinals: NDArray[np.int64]) -> NDArray[np.int64]:
        step = self.features[0].waiting
        count = step.options.folds if isinstance(step, Target) else 0
        if not count or segment.split not in self.counted_splits:
            return np.full(len(ordinals), count)
        # Neither the highest bits, by which `negatives` draws, nor the lowest, by which a random split does.
        draws = ordinal_hashes(int(ordinals[0]), len(ordinals), self.seed) >> np.uint64(16)
        return (draws % np.uint64(count)).astype(np.int64)

    def rows(self, batch: pa.RecordBatch, segment: Segment, ordinals: NDArray[np.int64]) -> dict[str, Any]:
        [feature] = self.features
        keys, is_counted = feature.values(batch)[0], segment.split in self.counted_splits
        label = self.label
        values = values_in(batch, label) if label else pa.nulls(len(batch), self.value_type(feature))
        return {
            KEY: keys,
            TIME: self.folds(segment, ordinals),
            INPUT_ORDER: ordinals,
            "value 0": values,
            "is event 0": (~is_null(keys) & is_counted).view(np.uint8),
        }

    def run(self, read: Callable[[], Iterator[SortedRows]], states: list[Events]) -> Iterator[Answers]:
        [events], total = states, Sum() if isinstance(self.features[0].waiting, Target) else Count()
        for rows in read():
            events = events.followed_by(rows.events(0)).condensed(total, -FOREVER)
        for rows in read():
            ordinals, keys, folds = rows.to_answer()
            yield Answers(ordinals, [self._answers(events, keys, folds)])
        events = events.condensed(total, FOREVER)
        # Nothing is added later, so the rounded sum will do.
        states[0] = events.taken(np.flatnonzero(events.counts))

    def _answers(self, events: Events, keys: NDArray[np.int32], folds: NDArray[np.int64]) -> Numbers:
        whole, step = events.before(keys, np.full(len(keys), FOREVER - 1)), self.features[0].waiting
        if not isinstance(step, Target):
            return np.where(keys == 0, np.nan, whole.counts(events.counts))
        earlier, later = events.before(keys, folds), Ranges(events.before(keys, folds + 1).stops, whole.stops)
        sums = earlier.sums(events.values) + later.sums(events.values)
        counts = earlier.counts(events.counts) + later.counts(events.counts)
        return smoothed_means(sums, counts, step.options.prior, np.array(self.label_means)[folds])


def answer_buckets(segments: Sequence[Segment], list_bytes: int, sizing: Sizing) -> ShufflePlan:
    """Cut segments into buckets, each of which becomes one batch. `list_bytes` bounds those of a row's new lists."""
    row_bytes = list_bytes + max(segment.piece.row_bytes for segment in segments)
    most = min(max(_USUAL_ROWS, _ROWS_PER_TASK * len(segments)), sizing.working_bytes // _COPIES // row_bytes)
    starts = [
        each.first_ordinal + each.rows * np.arange(count) // count
        for each in segments
        for count in [-(-each.rows // max(most, 1))]
    ]
    return ShufflePlan(np.concatenate([*starts, [segments[-1].first_ordinal + segments[-1].rows]]), 0, 0)


class AnswerWriter:
    def __init__(self, task: TaskFolder, buckets: ShufflePlan, room: int) -> None:
        self._buckets, self._room = buckets, room
        self._runs = RunWriter(task, "answers", buckets.buckets, room)

    def add(self, answers: Answers) -> None:
        places, buckets = answers.ordinals.copy(), np.empty(len(answers.ordinals), np.int32)
        self._buckets.find_buckets(places, buckets)
        order = sorted_by_bucket(buckets, self._buckets.buckets)[0].astype(np.intp)
        buckets, sizes = buckets.take(order), np.full(len(order), 8 * len(answers.values))
        numbers: dict[str, Any] = {_PLACE: places.take(order).astype(np.int32)}
        lists: dict[str, Lists] = {}
        for at, own in enumerate(answers.values):
            if not isinstance(own, Lists):
                numbers[f"value {at}"] = own.take(order)
                continue
            starts, stops = (each.take(order) for each in own.ranges)
            sent = np.append(0, stops[:-1] * (buckets[1:] == buckets[:-1]))[: len(order)]
            new = Ranges(np.maximum(starts, sent), stops)
            numbers[f"length {at}"] = (stops - starts).astype(np.int32)
            lists[f"value {at}"] = Lists(own.items, new)
            sizes += new.lengths * (own.items.nbytes // max(len(own.items), 1))
        for rows in cut_by_size(sizes, self._room):
            columns = {name: own[rows] for name, own in numbers.items()}
            for name, (items, (starts, stops)) in lists.items():
                columns[name] = lists_in(items, Ranges(starts[rows], stops[rows]))
            self._runs.add(batch_of(columns), buckets[rows])

    def finish(self) -> list[Path]:
        return self._runs.finish()


@dataclass(frozen=True)
class ScanAnswers:
    scan: Scan
    runs: Runs
    buckets: ShufflePlan

    def read(self, segment: Segment) -> Iterator[list[Numbers | Lists]]:
        """Give each feature's answers, for one bucket of the segment after another."""
        ends = segment.first_ordinal, segment.first_ordinal + segment.rows
        read = self.runs.read(self.buckets.buckets_of(*ends))
        for bucket, rows in zip(read, self.buckets.bucket_sizes(*ends), strict=True):
            batch = bucket.whole()
            order = order_of_places(to_numpy(batch[_PLACE]), rows)
            yield [_in_order(batch, at, order) for at in range(len(self.scan.features))]


def _in_order(batch: pa.RecordBatch, feature: int, order: Any) -> Numbers | Lists:
    values = batch[f"value {feature}"]
    if not pa.types.is_list(values.type):
        return to_numpy(values).take(order)  # type: ignore[no-any-return]
    stops = list_offsets(values)[1:].take(order).astype(np.int64)
    return Lists(values.flatten(), Ranges(stops - to_numpy(batch[f"length {feature}"]).take(order), stops))
