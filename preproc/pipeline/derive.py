"""The first stage: logs to pieces. Rows are filtered and given their split, and features run their ready steps."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.tasks import heartbeat
from preproc.features.arrow_lists import list_lengths
from preproc.features.feature import Column
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Findings, Kind
from preproc.logs.log import Shard
from preproc.logs.raw_block import RawBlock, read_raw
from preproc.logs.reading import BadRowRule, ShardReport, set_aside
from preproc.pipeline.pieces import (
    Piece,
    PieceWriter,
    carried_column,
    lengths_column,
    values_column,
    values_in,
)
from preproc.work.receipts import TaskFolder
from preproc.work.stages import Counted
from transcode.batch import SPLITS

_BLOCK_VALUES = 1 << 21  # bounds a block once its lists are padded


@dataclass(frozen=True)
class Derived:
    pieces: list[Piece]
    tallies: Tallies


def derive_shards(
    plan: FeaturePlan, rule: BadRowRule, shards: Sequence[Shard], task: TaskFolder
) -> Counted[Derived]:
    """Gives one `Derived` for each shard. Its report counts the good rows, those that `where` drops included."""
    counted = Counted[Derived]([ShardReport() for _ in shards], [])
    for number, (shard, report) in enumerate(zip(shards, counted.reports, strict=True)):
        blocks = _derive_shard(plan, rule, shard, report, task.draft / f"bad-{number}")
        with closing(blocks):  # type: ignore[type-var]
            counted.chunks.append(_write_pieces(blocks, number, task))
    return counted


def count_derived_rows(plan: FeaturePlan, rule: BadRowRule, shard: Shard) -> int:
    """Read a shard only for the number of its good rows."""
    report = ShardReport()
    deque(_derive_shard(plan, rule, shard, report, Path(os.devnull)), maxlen=0)
    return report.rows


def _derive_shard(
    plan: FeaturePlan, rule: BadRowRule, shard: Shard, report: ShardReport, bad_rows_file: Path
) -> Iterator[DerivedBlock]:
    wanted, offset = shard.log.max_rows, shard.start if shard.log.dialect else 0
    with closing(read_raw(shard, max(_BLOCK_VALUES // plan.width, 1))) as blocks:  # type: ignore[type-var]
        for block in blocks:
            good, derived = derive_block(plan, block)
            if wanted is not None and report.rows + len(good) >= wanted:
                good, derived = derive_block(plan, good.first_rows(wanted - report.rows))
            report.rows, report.lines = report.rows + len(good), block.next_line - 1
            report.cut_token = good.cut_token
            if good.faults:
                set_aside(good.faults, shard, rule, report, bad_rows_file)
            heartbeat(block.stored_offset - offset)
            offset = block.stored_offset
            if plan.labels:
                report.clicks += int(np.count_nonzero(values_in(derived.batch, plan.labels[0])))
            if len(derived.batch):
                yield derived
            if report.rows == wanted:
                return


def _write_pieces(blocks: Iterator[DerivedBlock], shard: int, task: TaskFolder) -> Derived:
    tallies, writers = Tallies(), {}
    with ExitStack() as stack:
        for block in blocks:
            tallies.add(block.tallies)
            for split, batch in _by_split(block.batch, block.splits):
                if split not in writers:
                    writers[split] = PieceWriter(task, f"rows-{shard}-{split}", batch.schema, stack)
                writers[split].write(batch)
    return Derived([writer.piece(split) for split, writer in writers.items()], tallies)


def _by_split(batch: pa.RecordBatch, splits: Any) -> Iterator[tuple[str | None, pa.RecordBatch]]:
    if splits is None:
        yield None, batch
        return
    for index, split in enumerate(SPLITS):
        if len(rows := np.flatnonzero(splits == index)):
            yield split, batch if len(rows) == len(batch) else batch.take(to_arrow(rows))


@dataclass
class Tallies:
    """By feature, over the kept rows."""

    missing: dict[str, int] = field(default_factory=dict)
    clipped: dict[str, int] = field(default_factory=dict)
    longest: dict[str, int] = field(default_factory=dict)  # list

    def add(self, other: Tallies) -> None:
        for name in other.missing:
            self.missing[name] = self.missing.get(name, 0) + other.missing[name]
            self.clipped[name] = self.clipped.get(name, 0) + other.clipped[name]
        for name, length in other.longest.items():
            self.longest[name] = max(self.longest.get(name, 0), length)


class DerivedBlock(NamedTuple):
    batch: pa.RecordBatch  # the rows that `where` keeps
    splits: NDArray[Any] | None  # each row's place in SPLITS, if the plan decides that
    tallies: Tallies


def derive_block(plan: FeaturePlan, block: RawBlock) -> tuple[RawBlock, DerivedBlock]:
    """Also returns the block with the rows that the steps refused among its faults."""
    while True:
        deriver = _Deriver(plan, block)
        columns = dict(zip(plan.columns, block.arrays, strict=True))
        kept, faults = deriver.filter(columns)
        if len(kept) < len(block):
            columns = {name: array.take(to_arrow(kept)) for name, array in columns.items()}
        derived, step_faults = deriver.derive(columns)
        faults = {int(kept[row]): reason for row, reason in step_faults.items()} | faults
        if not faults:
            return block, derived
        block = block.without(faults)  # and again, so that bad rows count nowhere


class _Deriver:
    def __init__(self, plan: FeaturePlan, block: RawBlock) -> None:
        self._plan, self._block = plan, block
        self._places = dict(zip(plan.columns, block.places, strict=True))

    def filter(self, columns: Mapping[Column, pa.Array]) -> tuple[NDArray[np.intp], dict[int, str]]:
        """A value that one condition cannot read makes its row bad, unless another condition drops the row."""
        holds = np.ones(len(self._block), bool)
        faults: dict[int, str] = {}
        for condition in self._plan.where:
            findings = self._findings({}, condition.column)
            own = condition.holds(columns[condition.column], findings)
            own[list(findings.faults)] = True
            holds &= own
            faults = findings.faults | faults
        return np.flatnonzero(holds), {row: reason for row, reason in faults.items() if holds[row]}

    def derive(self, columns: Mapping[Column, pa.Array]) -> tuple[DerivedBlock, dict[int, str]]:
        plan, tallies = self._plan, Tallies()
        faults: dict[int, str] = {}
        arrays = {carried_column(column): columns[column] for column in plan.carry}
        for index, feature in enumerate(plan.features):
            findings = self._findings(faults, *feature.columns)
            values = feature.start(columns, findings)
            if index < len(plan.labels):
                findings.refuse(np.isnan(values), lambda _: "the label is missing")
            elif feature is plan.weight:
                findings.refuse(~(values >= 0), lambda _: "the weight is missing or below 0")
            elif feature.kind == Kind.ID_LIST:
                lengths = list_lengths(values)
                arrays[lengths_column(feature)] = to_arrow(lengths)
                tallies.longest[feature.name] = int(lengths.max(initial=0))
            arrays[values_column(feature)] = to_arrow(values) if isinstance(values, np.ndarray) else values
            tallies.missing[feature.name], tallies.clipped[feature.name] = findings.missing, findings.clipped
        rule = plan.split
        splits = (
            None
            if rule is None
            else rule.splits_of(columns[rule.column], self._findings(faults, rule.column))
        )
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
        return DerivedBlock(batch, splits, tallies), faults

    def _findings(self, faults: dict[int, str], *columns: Column) -> Findings:
        return Findings(" and ".join(self._places[column] for column in columns), self._block.dialect, faults)
