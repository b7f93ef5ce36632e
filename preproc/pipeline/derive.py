"""The first stage: logs to pieces. Rows are joined and filtered, ready steps run, and tokens are numbered."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import batch_of, is_null, to_arrow, to_numpy
from preproc.features.joined_rows import JoinedRows, taken
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.lists import Items
from preproc.features.steps.numbers import too_large
from preproc.logs.header import Column
from preproc.logs.log import Log, Shard
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import Findings, Numbers
from preproc.lookup.keyed_rows import KeyedRows
from preproc.pipeline.pieces import (
    INPUT_ORDER,
    SPLIT_KEYS,
    DerivedChunk,
    DerivedPiece,
    PieceWriter,
    Progress,
    carried_column,
    event_column,
    key_column,
    operand_column,
    time_column,
    values_column,
    values_in,
)
from preproc.pipeline.records import JoinedTable, Pipeline, Tallies, open_tables
from preproc.pipeline.token_numbers import token_columns, write_pieces
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing, cut_by_size
from preproc.work.stages import ShardReport, ShardsRead

_BLOCK_BYTES = 8 << 20  # of a derived block, once its lists are padded
# A task with more memory takes larger blocks, which are quicker.
_MOST_GROWTH, _BYTES_PER_GROWTH = 3, 150_000_000
_SPLIT_TEXT_GROWTH = 3  # an item of one character and its separator become five bytes


@dataclass(frozen=True)
class Derived:
    """What a task made of its shards."""

    pieces: list[DerivedPiece]
    kept_rows: list[int]  # per shard, that `where` kept
    tallies: Tallies
    good_rows: int
    # Only if a feature has a past:
    dropped: list[DerivedPiece]  # what it needs of the rows that `where` dropped
    latest: int | None  # time of any row, in microseconds


@dataclass(frozen=True, kw_only=True)
class DerivedBlock(RawBlock):
    """A block's good rows, and what was made of those that `where` keeps. Rows that a step refused are faults."""

    deriver: _Deriver
    batch: pa.RecordBatch
    dropped: pa.RecordBatch | None
    latest: int | None
    tallies: Tallies

    @property
    def clicks(self) -> int:
        labels = self.deriver.plan.labels
        return int(np.count_nonzero(values_in(self.batch, labels[0]))) if labels else 0

    def first_rows(self, rows: int) -> DerivedBlock:
        return self.deriver.derive(super().first_rows(rows))


def derive_shards(
    plan: FeaturePlan,
    tables: Mapping[str, JoinedTable],
    dense_type: str,
    sizing: Sizing,
    shards: Sequence[Shard],
    task: TaskFolder,
) -> ShardsRead[Derived]:
    """A shard's report counts its good rows, those that `where` drops included."""
    reports, kept_rows, tallies = [ShardReport() for _ in shards], [0] * len(shards), Tallies()
    growth = min(1 + sizing.working_bytes // _BYTES_PER_GROWTH, _MOST_GROWTH)
    mapped, dropped, times = open_tables(tables), PieceWriter(task, "dropped"), list[int]()

    def read() -> Generator[pa.RecordBatch]:
        for at, shard in enumerate(shards):
            deriver = _Deriver(plan, mapped, dense_type, shard.log, growth * _BLOCK_BYTES)
            with closing(deriver.blocks(shard, reports[at], task.draft / f"bad-{at}")) as blocks:
                for block in blocks:
                    tallies.add(block.tallies)
                    kept_rows[at] += len(block.batch)
                    before = sum(report.rows for report in reports) - len(block)
                    if block.latest is not None:
                        times.append(block.latest)
                    if block.dropped:
                        dropped.write(_with_order_in_task(block.dropped, before))
                    yield _with_order_in_task(block.batch, before)

    with dropped, closing(read()) as batches:
        pieces = write_pieces(filter(len, batches), token_columns(Progress.as_derived(plan)), sizing, task)
    rows, latest = sum(report.rows for report in reports), max(times, default=None)
    derived = Derived(pieces, kept_rows, tallies, rows, dropped.pieces(DerivedChunk(0, (), ())), latest)
    return ShardsRead(reports, [derived])


def _with_order_in_task(batch: pa.RecordBatch, rows: int) -> pa.RecordBatch:
    """Add to INPUT_ORDER the rows that the task read before this block."""
    if (at := batch.schema.get_field_index(INPUT_ORDER)) < 0:
        return batch
    arrays = batch.columns
    arrays[at] = to_arrow(to_numpy(arrays[at]) + rows)
    return pa.RecordBatch.from_arrays(arrays, schema=batch.schema)


def in_sequence(derived: Sequence[Derived]) -> list[Derived]:
    """Tell each piece how many rows came before its task. Tasks do not know, so their work survives new logs."""

    def placed(pieces: Sequence[DerivedPiece], rows: int) -> list[DerivedPiece]:
        return [replace(piece, chunk=replace(piece.chunk, rows_before=rows)) for piece in pieces]

    firsts = itertools.accumulate((each.good_rows for each in derived), initial=0)
    return [
        replace(each, pieces=placed(each.pieces, rows), dropped=placed(each.dropped, rows))
        for each, rows in zip(derived, firsts, strict=False)
    ]


def count_good_rows(pipeline: Pipeline, shard: Shard) -> int:
    tables = open_tables(pipeline.tables)
    deriver = _Deriver(pipeline.features, tables, pipeline.dense_type, shard.log, _BLOCK_BYTES)
    return sum(map(len, deriver.blocks(shard, ShardReport(), Path(os.devnull))))


@dataclass(frozen=True)
class _Deriver:
    plan: FeaturePlan
    tables: Mapping[str, KeyedRows]
    dense_type: str
    log: Log
    block_bytes: int

    def blocks(self, shard: Shard, report: ShardReport, bad_rows_file: Path) -> Generator[DerivedBlock]:
        with closing(shard.raw_blocks()) as blocks:
            derived = (part for block in blocks for part in self._in_parts(block))
            yield from shard.good_rows(derived, report, bad_rows_file)

    def derive(self, block: RawBlock, joined: JoinedRows | None = None) -> DerivedBlock:
        while True:
            rows, tallies = joined or JoinedRows.of(self.plan, self.tables, block), Tallies()
            for join in (each for each in self.plan.joins if each.keys):
                tallies.looked_up[join.name, "rows"] = rows.size
                tallies.matched[join.name, "rows"] = rows.size - rows.matches(join).null_count
            events, is_kept = self._events(rows, tallies), rows.which_meet(self.plan.where)
            kept, dropped = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
            own = rows.taken(kept)
            arrays = self._run_steps(own, tallies)
            faults = {int(kept[row]): reason for row, reason in own.faults.items()} | rows.faults
            if not faults:
                break
            block, joined = block.without(faults), None  # start over, so that bad rows count nowhere
        arrays |= {name: taken(values, kept) if len(dropped) else values for name, values in events.items()}
        return DerivedBlock(
            **{each.name: getattr(block, each.name) for each in fields(RawBlock)},
            deriver=self,
            batch=batch_of(arrays),
            dropped=batch_of(events).take(to_arrow(dropped)) if events and len(dropped) else None,
            latest=int(rows.times().max()) if events and len(block) else None,
            tallies=tallies,
        )

    def _in_parts(self, block: RawBlock) -> Iterator[DerivedBlock]:
        """Derive a block in parts that stay small, even if lists are long or many features read one column."""
        rows, sizes = JoinedRows.of(self.plan, self.tables, block), np.full(len(block), 8 * self.plan.width)
        for column, copies in self._copies.items():
            sizes += copies * rows.row_bytes(column)
        for part in block.cut(cut.stop - cut.start for cut in cut_by_size(sizes, self.block_bytes)):
            yield self.derive(part, rows if part is block else None)

    @cached_property
    def _copies(self) -> Counter[Column]:
        """How many times a derived row may hold the bytes of each column whose size varies."""
        copies = Counter(self.plan.carry)
        for feature in self.plan.features:
            is_split = isinstance(feature.steps[0], Items)
            if is_split or feature.vocabulary:
                copies.update(feature.columns * (_SPLIT_TEXT_GROWTH if is_split else 1))
        return copies

    @cached_property
    def _positions(self) -> dict[Column, int]:
        return dict(zip(self.plan.columns, self.log.positions, strict=True))

    def _events(self, rows: JoinedRows, tallies: Tallies) -> dict[str, Any]:
        """Give the columns that a past needs of every row."""
        if not (features := self.plan.with_past):
            return {}
        arrays: dict[str, Any] = {INPUT_ORDER: np.arange(rows.size)}
        rows.require_in_sequence()
        for feature in features:
            assert feature.past
            keys, values, meets_where = rows.events(feature)
            arrays |= {key_column(feature.past.by): keys, values_column(feature): values}
            tallies.taken[feature.name] = int(np.count_nonzero(meets_where & ~is_null(keys)))
            arrays[event_column(feature)] = meets_where.view(np.uint8)
            arrays |= _operands(rows, feature.steps[feature.ready_steps : feature.past_step + 1])
        return arrays

    def _refuse_too_large(self, values: Numbers, findings: Findings) -> None:
        """Refuse what the format's type cannot hold now, while the line of each row is still known."""
        with np.errstate(over="ignore"):
            is_too_large = np.isinf(values.astype(np.float32).astype(self.dense_type, copy=False))
        findings.refuse(is_too_large, lambda row: too_large(values[row], self.dense_type))

    def _run_steps(self, rows: JoinedRows, tallies: Tallies) -> dict[str, Any]:
        plan, arrays = self.plan, {}
        for column in plan.carry:
            carried = rows.column(column)
            if (position := self._positions.get(column)) is not None and position < self.log.width:
                carried = self.log.reader.carried(position, carried, rows.findings(column))
            arrays[carried_column(column)] = carried
        for index, feature in enumerate(plan.features):
            arrays |= _operands(rows, feature.steps[feature.ready_steps :])
            if feature.past:
                continue
            findings = rows.findings_of(feature)
            values = arrays[values_column(feature)] = rows.start(feature, findings)
            if index < len(plan.labels):
                findings.refuse(np.isnan(values), lambda _: "the label is missing")
            elif feature is plan.weight:
                findings.refuse(~(values >= 0), lambda _: "the weight is missing or below 0")
            elif feature.kind == Kind.NUMBER and feature.ready_steps == len(feature.steps):
                self._refuse_too_large(values, findings)
            tallies.note(feature, values, findings)
        if (rule := plan.split) and rule.column is not None:
            arrays[SPLIT_KEYS] = rows.split_keys(rule)
        if (time := plan.event_time) and time_column(plan) not in arrays:
            ignored = rows.findings(time.column, {})  # the steps that read a bad time refuse it
            arrays[time_column(plan)] = time.clock.read(rows.column(time.column), ignored)
        return arrays


def _operands(rows: JoinedRows, steps: Sequence[Step]) -> dict[str, Numbers]:
    """Keep what later steps need of the rows."""
    operands = (each for step in steps for each in step.operands if each.kind != "table")
    return {operand_column(each): rows.operand(each) for each in operands}
