"""A scan's answers on their way back to the rows, in buckets of consecutive ordinals.

A key's next list repeats most of the one before. So within a bucket a row sends only its length and its new items,
and its list is the last so many of all the items that have come up to there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import batch_of, list_offsets, to_numpy
from preproc.features.steps.lists import lists_in
from preproc.features.steps.reductions import Ranges
from preproc.logs.values import Numbers
from preproc.pipeline.pieces import Segment
from preproc.pipeline.scans import Answers, Lists, Scan
from preproc.shuffle.host import order_of_places
from preproc.shuffle.records import ShufflePlan
from preproc.work.receipts import TaskFolder
from preproc.work.runs import Runs, RunWriter, sorted_by_bucket
from preproc.work.sizing import Sizing, cut_by_size

_PLACE = "place"  # within the bucket
_COPIES = 6  # of a bucket's rows that later stages hold at once
_USUAL_ROWS = 1 << 16
# The rows that a bucket should get from each of a scan's tasks, or reading it is mostly overhead.
_ROWS_PER_TASK = 1024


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
            numbers[f"length {at}"], lists[f"value {at}"] = (
                (stops - starts).astype(np.int32),
                Lists(own.items, new),
            )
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
