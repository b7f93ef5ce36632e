"""The FusedPlan: a FeaturePlan that is simple enough to run in one pass, as the logs are read.

Engines carry the label and the dense values beside the tokens as bytes, which they do not interpret.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.reader import Block
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Step
from preproc.features.steps.conditions import Binary
from preproc.features.steps.numbers import Fill, Logarithm, too_large
from preproc.features.steps.reading import Number, Token
from preproc.logs.log import Shard
from preproc.work.stages import ShardReport, TokenShard
from transcode.batch import Batch
from transcode.formats.float16 import round_to_float16

_TABLE_SIZE = 1 << 16
_TILE_ROWS = 128


class TooLargeError(InputError):
    """A number that the dataset's dense type cannot hold. Readers that know its line say so instead."""

    def __init__(self, row: int, column: int, cause: str) -> None:
        super().__init__(f"dense column {column}: {cause}")
        self.row, self.column, self.cause = row, column, cause

    def __reduce__(self) -> tuple[type, tuple[int, int, str]]:
        return type(self), (self.row, self.column, self.cause)


@dataclass(frozen=True)
class DenseRule:
    log: bool = True
    offset: float = 3
    missing: str = "zero"  # or "log-offset": as if the value were 0
    dtype: str = "float32"  # float16 if the format would round to that anyway, which spares scratch

    def apply(self, raw: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """`raw` is [rows, dense] with NaN for missing. Also returns [2, dense] missing and clipped counts."""
        counts = np.zeros((2, raw.shape[1]), np.int64)
        dense = self._logs(raw, counts) if self.log else _as_they_are(raw, counts, self.dtype)
        if self.dtype == "float32":
            return dense, counts
        halves = np.empty(dense.shape, np.float16)
        round_to_float16(dense.reshape(-1), halves.view(np.uint16).reshape(-1))
        return halves, counts

    def _logs(self, raw: NDArray[np.float64], counts: NDArray[np.int64]) -> NDArray[np.float32]:
        dense = np.empty(raw.shape, np.float32)
        table = _log_table(math.log(max(self.offset, 1)) if self.missing == "log-offset" else 0.0)
        missing, codes = np.zeros((2, _TILE_ROWS * raw.shape[1]), np.int32)
        values = np.require(raw, np.float64, ["C", "W"]).reshape(-1)
        if raw.size:
            _shifted_log(values, float(self.offset), table, dense.reshape(-1), missing, counts[1], codes)
            counts[0] = missing.reshape(_TILE_ROWS, -1).sum(axis=0)
        return dense


class Values(NamedTuple):
    bytes: NDArray[np.uint8]  # [rows, value_bytes]
    tallies: NDArray[np.int64]  # [tally_count]; those of all blocks are added up


class Rows(NamedTuple):
    """Rows as an engine takes them. The next ones may reuse the arrays."""

    values: Values
    keys: NDArray[np.int64]  # [tokens, at least rows]; see clickprep_core.text.keys
    text: NDArray[np.uint8]  # what the keys of long tokens point into

    @property
    def size(self) -> int:
        return len(self.values.bytes)


@dataclass(frozen=True)
class FusedPlan:
    """A row's values are its label as one byte, then its dense values."""

    is_labelled: bool  # if not, every label is 0
    dense_count: int
    dense: DenseRule

    @property
    def number_count(self) -> int:
        """How many numbers it reads from a row."""
        return self.is_labelled + self.dense_count

    @property
    def value_bytes(self) -> int:
        return 1 + self.dense_count * np.dtype(self.dense.dtype).itemsize

    @property
    def tally_count(self) -> int:
        """Each dense column's missing values, then each one's clipped values."""
        return 2 * self.dense_count

    def values(self, labels: NDArray[Any], numbers: NDArray[np.float64]) -> Values:
        """`labels` is [rows, 1 or 0], and `numbers` [rows, dense] with NaN for missing."""
        dense, counts = self.dense.apply(numbers)
        packed = np.empty((len(dense), self.value_bytes), np.uint8)
        packed[:, 0] = labels[:, 0] if self.is_labelled else 0
        _copy_row_ends(packed, dense.view(np.uint8))
        return Values(packed, counts.reshape(-1))

    def read(self, shard: TokenShard, report: ShardReport, bad_rows_file: Path) -> Iterator[Rows]:
        """Read with the host's parser, which every engine can fall back on."""
        for block in shard.blocks(report, bad_rows_file):
            yield self.rows_of(block, shard)

    def rows_of(self, block: Block, shard: TokenShard) -> Rows:
        try:
            return Rows(self.values(block.labels, block.numbers), block.keys, block.text)
        except TooLargeError as error:
            assert isinstance(shard, Shard)  # only logs have numbers
            column = shard.log.column_name(shard.log.columns.numbers[error.column])
            raise shard.error_at(block.lines[error.row], f"{column}: {error.cause}") from None

    def values_of_columns(self, columns: Sequence[NDArray[Any]], rows: int) -> Values:
        """For engines that carry the raw numbers, a column each."""
        raw = np.array(columns, np.float64).reshape(len(columns), rows).T
        return self.values(*np.hsplit(raw, [self.is_labelled]))

    def batch(self, values: NDArray[np.uint8], ids: tuple[NDArray[Any], ...]) -> Batch:
        dense = np.empty((len(values), self.dense_count), self.dense.dtype)
        _copy_row_ends(dense.view(np.uint8), values)
        return Batch(values[:, :1].astype(np.float32), dense, ids)


def fuse(plan: FeaturePlan, dense_type: str) -> FusedPlan | None:
    """Give the plan's one-pass form if it has one: a 0 or 1 label, one rule for all dense features, plain vocabularies.

    `dense_type` is how the format stores dense values.
    """
    has_row_rules = any((plan.weight, plan.carry, plan.where, plan.split, plan.negatives, plan.joins))
    has_own_columns = [len(each.columns) for each in plan.features] == [1] * len(plan.columns)
    is_plain = (
        [label.steps for label in plan.labels] in ([], [(Binary(),)])
        and all(each.steps[:-1] == (Token(),) and each.vocabulary for each in plan.categorical)
        and [each.unknown for each in plan.vocabularies] == [0] * len(plan.categorical)
        and len({each.is_exact for each in plan.model_inputs}) == 1
    )
    rule, *others = {_dense_rule(each.steps, dense_type) for each in plan.dense} or {
        DenseRule(dtype=dense_type)
    }
    if has_row_rules or not has_own_columns or not is_plain or others or rule is None:
        return None
    return FusedPlan(bool(plan.labels), len(plan.dense), rule)


def _dense_rule(steps: Sequence[Step], dtype: str) -> DenseRule | None:
    match steps:
        case [Number()]:
            return DenseRule(log=False, dtype=dtype)
        case [Number(), Logarithm(offset)]:
            return DenseRule(offset=offset, dtype=dtype)
        case [Number(), Fill(0), Logarithm(offset)] if offset >= 1:  # else a filled value counts as clipped
            return DenseRule(offset=offset, missing="log-offset", dtype=dtype)
    return None


def _copy_row_ends(target: NDArray[np.uint8], source: NDArray[np.uint8]) -> None:
    """Copy as many bytes from the end of each row as the narrower array has.

    NumPy copies short rows twice as fast when it takes each for one item. Before 1.23 it can only take whole
    rows so, not a slice of their columns.
    """
    if size := min(target.shape[1], source.shape[1]):
        into, rows = (
            each.view([("head", f"V{each.shape[1] - size}"), ("end", f"V{size}")])
            for each in (target, source)
        )
        into["end"] = rows["end"]


@dataclass(frozen=True)
class NoValues(FusedPlan):
    """For a job of tokens alone."""

    is_labelled: bool = False
    dense_count: int = 0
    dense: DenseRule = field(default_factory=DenseRule)

    @property
    def value_bytes(self) -> int:
        return 0

    def values(self, labels: NDArray[Any], numbers: NDArray[np.float64]) -> Values:
        return Values(np.empty((len(numbers), 0), np.uint8), np.empty(0, np.int64))


def _as_they_are(raw: NDArray[np.float64], counts: NDArray[np.int64], dtype: str) -> NDArray[np.float32]:
    is_missing = np.isnan(raw)
    counts[0] = is_missing.sum(axis=0)
    with np.errstate(over="ignore"):
        dense = np.where(is_missing, 0, raw + 0.0).astype(np.float32, order="C")  # adding 0 turns -0 into 0
        is_too_large = np.isinf(dense.astype(dtype, copy=False))
    for row, column in np.argwhere(is_too_large)[:1]:
        raise TooLargeError(int(row), int(column), too_large(raw[row, column], dtype))
    return dense


@functools.cache
def _log_table(missing: float) -> NDArray[np.float32]:
    """ln n for small whole n, and the value for missing at 0."""
    table = np.full(_TABLE_SIZE, missing, np.float32)
    _fill_with_logs(table)
    return table


@kernel
def _fill_with_logs(table: NDArray[Any]) -> None:
    for whole in range(1, len(table)):
        table[whole] = math.log(whole)


@kernel
def _shifted_log(
    raw: NDArray[Any],
    offset: float,
    table: NDArray[Any],
    dense: NDArray[Any],
    missing: NDArray[Any],
    clipped: NDArray[Any],
    codes: NDArray[Any],
) -> None:
    """`missing` counts by place in a tile, `clipped` by column. The first inner loop runs as vector code.

    It writes `codes`: the place in `table`, which is 0 for a missing value, or -1 where the log must be computed.
    """
    for first in range(0, len(raw), len(codes)):
        values, logs = raw[first : first + len(codes)], dense[first : first + len(codes)]
        for at in range(len(values)):
            shifted = values[at] + offset
            is_missing = shifted != shifted
            whole = np.int32(shifted if (shifted >= 1) & (shifted < _TABLE_SIZE) else 1.0)
            missing[at] += is_missing
            codes[at] = whole if whole == shifted else is_missing - 1
        for at in range(len(values)):
            if codes[at] >= 0:
                logs[at] = table[codes[at]]
            else:
                shifted = values[at] + offset
                logs[at] = math.log(max(shifted, 1.0))
                if shifted < 1:
                    clipped[at % len(clipped)] += 1
