"""The first stage: logs to pieces. Rows are filtered, features run their ready steps, and tokens are numbered."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    as_array,
    is_list,
    is_text,
    list_lengths,
    string_offsets,
    to_arrow,
)
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Kind
from preproc.features.steps.lists import Items
from preproc.features.steps.numbers import too_large
from preproc.logs.header import Column
from preproc.logs.log import Log, Shard
from preproc.logs.python_values import is_mixed
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import Faults, Findings, Numbers
from preproc.pipeline.numbering import token_columns, write_pieces
from preproc.pipeline.pieces import (
    SPLIT_KEYS,
    DerivedPiece,
    carried_column,
    values_column,
    values_in,
)
from preproc.pipeline.records import Tallies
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


@dataclass(frozen=True, kw_only=True)
class DerivedBlock(RawBlock):
    """A block's good rows, and what was made of those that `where` keeps. Rows that a step refused are faults."""

    deriver: _Deriver
    batch: pa.RecordBatch
    tallies: Tallies

    @property
    def clicks(self) -> int:
        labels = self.deriver.plan.labels
        return int(np.count_nonzero(values_in(self.batch, labels[0]))) if labels else 0

    def first_rows(self, rows: int) -> DerivedBlock:
        return self.deriver.derive(super().first_rows(rows))


def derive_shards(
    plan: FeaturePlan, dense_type: str, sizing: Sizing, shards: Sequence[Shard], task: TaskFolder
) -> ShardsRead[Derived]:
    """A shard's report counts its good rows, those that `where` drops included."""
    reports, kept_rows, tallies = [ShardReport() for _ in shards], [0] * len(shards), Tallies()
    growth = min(1 + sizing.working_bytes // _BYTES_PER_GROWTH, _MOST_GROWTH)

    def read() -> Generator[pa.RecordBatch]:
        for at, shard in enumerate(shards):
            deriver = _Deriver(plan, dense_type, shard.log, growth * _BLOCK_BYTES)
            with closing(deriver.blocks(shard, reports[at], task.draft / f"bad-{at}")) as blocks:
                for block in blocks:
                    tallies.add(block.tallies)
                    kept_rows[at] += len(block.batch)
                    yield block.batch

    with closing(read()) as batches:
        pieces = write_pieces(filter(len, batches), token_columns(plan), sizing, task)
    return ShardsRead(reports, [Derived(pieces, kept_rows, tallies)])


def count_good_rows(plan: FeaturePlan, dense_type: str, shard: Shard) -> int:
    deriver = _Deriver(plan, dense_type, shard.log, _BLOCK_BYTES)
    return sum(map(len, deriver.blocks(shard, ShardReport(), Path(os.devnull))))


@dataclass(frozen=True)
class _Deriver:
    plan: FeaturePlan
    dense_type: str
    log: Log
    block_bytes: int

    def blocks(self, shard: Shard, report: ShardReport, bad_rows_file: Path) -> Generator[DerivedBlock]:
        with closing(shard.raw_blocks()) as blocks:
            pieces = (piece for block in blocks for piece in block.cut(self.fitting_rows(block)))
            yield from shard.good_rows((self.derive(each) for each in pieces), report, bad_rows_file)

    def derive(self, block: RawBlock) -> DerivedBlock:
        while True:
            kept, faults = self._filter(block)
            arrays = block.arrays
            if len(kept) < len(block):
                arrays = [own.take(to_arrow(kept)) for own in arrays]
            step_faults: Faults = {}
            derived = self._run_steps(block, dict(zip(self.plan.columns, arrays, strict=True)), step_faults)
            faults = {int(kept[row]): reason for row, reason in step_faults.items()} | faults
            if not faults:
                return derived
            block = block.without(faults)  # and again, so that bad rows count nowhere

    def fitting_rows(self, block: RawBlock) -> Iterator[int]:
        """Give the lengths of pieces that stay small, though lists be long and many features read one column."""
        sizes = np.full(len(block), 8 * self.plan.width)
        for column, copies in self._copies.items():
            sizes += copies * _row_bytes(block.arrays[self._indexes[column]])
        return (rows.stop - rows.start for rows in cut_by_size(sizes, self.block_bytes))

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
    def _indexes(self) -> dict[Column, int]:
        return {column: index for index, column in enumerate(self.plan.columns)}

    def _filter(self, block: RawBlock) -> tuple[NDArray[np.intp], Faults]:
        """A value that one condition cannot read makes its row bad, unless another condition drops the row."""
        holds = np.ones(len(block), bool)
        faults: Faults = {}
        for condition in self.plan.where:
            findings = block.findings(self._indexes[condition.column], {})
            own = condition.holds(block.arrays[self._indexes[condition.column]], findings)
            own[list(findings.faults)] = True
            holds &= own
            faults = findings.faults | faults
        return np.flatnonzero(holds), {row: reason for row, reason in faults.items() if holds[row]}

    def _refuse_too_large(self, values: Numbers, findings: Findings) -> None:
        """The format may hold less than float32. Here the line is still known."""
        with np.errstate(over="ignore"):
            is_too_large = np.isinf(values.astype(np.float32).astype(self.dense_type, copy=False))
        findings.refuse(is_too_large, lambda row: too_large(values[row], self.dense_type))

    def _run_steps(self, block: RawBlock, columns: Mapping[Column, pa.Array], faults: Faults) -> DerivedBlock:
        plan, tallies, arrays = self.plan, Tallies(), {}
        for column in plan.carry:
            index, carried = self._indexes[column], columns[column]
            if (position := self.log.positions[index]) < self.log.width:
                carried = self.log.reader.carried(position, carried, block.findings(index, faults))
            arrays[carried_column(column)] = carried
        for index, feature in enumerate(plan.features):
            place = " and ".join(block.places[self._indexes[column]] for column in feature.columns)
            findings = feature.findings(place, block.rules, is_parsed=block.is_parsed, faults=faults)
            values = feature.start(columns, findings)
            if index < len(plan.labels):
                findings.refuse(np.isnan(values), lambda _: "the label is missing")
            elif feature is plan.weight:
                findings.refuse(~(values >= 0), lambda _: "the weight is missing or below 0")
            elif feature.kind == Kind.NUMBER and feature.ready_steps == len(feature.steps):
                self._refuse_too_large(values, findings)
            elif feature.kind == Kind.ID_LIST:
                findings.missing = values.flatten().null_count
                tallies.longest[feature.name] = int(list_lengths(values).max(initial=0))
            arrays[values_column(feature)] = as_array(values)
            tallies.missing[feature.name], tallies.clipped[feature.name] = findings.missing, findings.clipped
        if (rule := plan.split) and rule.column is not None:
            findings = block.findings(self._indexes[rule.column], faults)
            arrays[SPLIT_KEYS] = to_arrow(rule.keys_of(columns[rule.column], findings))
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
        raw = {each.name: getattr(block, each.name) for each in fields(RawBlock)}
        return DerivedBlock(**raw, deriver=self, batch=batch, tallies=tallies)


def _row_bytes(array: pa.Array) -> Any:
    """Estimate the bytes of each row as text. An item of a list counts as its mean length and a separator."""
    if is_mixed(array.type):
        return sum(map(_row_bytes, array.flatten()))
    if is_list(array.type):
        items = array.flatten()
        return list_lengths(array).astype(np.int64) * max(items.nbytes // max(len(items), 1) // 2, 2)
    return np.diff(string_offsets(array)).astype(np.int64) if is_text(array.type) else 0
