"""Reading a shard of any form as checked blocks: the reader that every engine can fall back on."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.tasks import heartbeat
from clickprep_core.text.arrow_keys import key_table
from clickprep_core.text.keys import token_of
from clickprep_core.text.reader import Block, Fault, block_rows, lines_before, read_blocks
from preproc.features.fused import FusedPlan, TooLargeError, Values
from preproc.features.recipe import Recipe
from preproc.logs.log import Shard

_BAD_ROWS_BEFORE_GIVING_UP = 10_000
_ROWS_THAT_SHOW_A_LENGTH = 1000


@dataclass
class ShardReport:
    """What reading a shard found; complete once its blocks are exhausted."""

    rows: int = 0
    clicks: int = 0
    lines: int = 0  # with blank lines, and any header
    bad_rows: int = 0
    bad_rows_file: str | None = None  # JSON lines, numbered within the shard
    cut_token: str | None = None  # the last line has no newline, and ends in this unusually short token


@dataclass(frozen=True)
class ShardResult:
    shard: Shard
    report: ShardReport
    folder: Path  # holds report.bad_rows_file


@dataclass(frozen=True)
class BadRowRule:
    skips: bool = False
    gives_up: bool = True  # on a shard in which most rows are bad

    @classmethod
    def of(cls, recipe: Recipe) -> BadRowRule:
        return cls(recipe.on_bad_row == "skip", recipe.max_bad_share < 0.5)


class Rows(NamedTuple):
    """Rows as an engine takes them. The next ones may reuse the arrays."""

    values: Values
    keys: NDArray[np.int64]  # [tokens, at least rows]; see clickprep_core.text.keys
    text: NDArray[np.uint8]  # what the keys of long tokens point into

    @property
    def size(self) -> int:
        return len(self.values.bytes)


@dataclass(frozen=True)
class RowReader:
    """The shared reader. It holds every setting that acts before counting, so it keys the resumed work."""

    features: FusedPlan
    bad_rows: BadRowRule

    def read(self, shard: Shard, report: ShardReport, bad_rows_file: Path) -> Iterator[Rows]:
        for block in read_shard(shard, self.bad_rows, report, bad_rows_file):
            yield self.rows_of(block, shard)

    def rows_of(self, block: Block, shard: Shard) -> Rows:
        try:
            return Rows(self.features.values(block.labels, block.numbers), block.keys, block.text)
        except TooLargeError as error:
            line = block.lines[error.row] + _lines_before(shard)
            column = shard.log.column_name(shard.log.columns.numbers[error.column])
            raise InputError(f"{shard.log.source.name}:{line}: {column} {error.cause}") from None


def read_shard(shard: Shard, rule: BadRowRule, report: ShardReport, bad_rows_file: Path) -> Iterator[Block]:
    """Good rows only. A bad row is an InputError, or under `skip` is appended to `bad_rows_file`."""
    wanted = shard.log.max_rows
    offset = shard.start if shard.log.dialect else 0
    with closing(read_unchecked(shard)) as blocks:  # type: ignore[type-var]
        for block in blocks:
            if wanted is not None and report.rows + len(block) >= wanted:
                block = _first_rows(block, wanted - report.rows)
            report_block(block, shard, rule, report, bad_rows_file)
            heartbeat(block.stored_offset - offset)
            offset = block.stored_offset
            if len(block):
                yield block
            if report.rows == wanted:
                return


def count_rows(rule: BadRowRule, shard: Shard) -> int:
    """Read a shard only for the number of its good rows."""
    return sum(map(len, read_shard(shard, rule, ShardReport(), Path(os.devnull))))


def report_block(
    block: Block, shard: Shard, rule: BadRowRule, report: ShardReport, bad_rows_file: Path
) -> None:
    """Add a block to the report, and raise or set aside its bad rows."""
    report.rows += len(block)
    report.clicks += int(np.count_nonzero(block.labels))
    report.lines = block.next_line - 1
    if block.faults:
        set_aside(block.faults, shard, rule, report, bad_rows_file)
    report.cut_token = cut_token(block, shard)


def read_unchecked(shard: Shard) -> Iterator[Block]:
    """Blocks that still hold their faults."""
    log = shard.log
    if log.has_virtual_columns:
        from preproc.logs.virtual_columns import with_virtual_columns

        stored = replace(shard, log=replace(log, columns=log.stored_columns))
        yield from with_virtual_columns(log, read_unchecked(stored))
    elif log.dialect is not None:
        yield from read_blocks(log.source, log.dialect, log.columns, shard.start, shard.stop)
    elif log.tokens is not None:
        yield from (
            block for columns in log.tokens for block in _token_blocks(columns, block_rows(log.columns))
        )
    else:
        from preproc.logs.raw_block import read_table

        with closing(read_table(shard)) as blocks:  # type: ignore[type-var]
            yield from (block.with_binary_labels(log.columns).as_block(log.columns) for block in blocks)


def _token_blocks(columns: Sequence[Any], most_rows: int) -> Iterator[Block]:
    for start in range(0, len(columns[0]), most_rows):
        own = [column[start : start + most_rows] for column in columns]
        rows, none = len(own[0]), np.empty((len(own[0]), 0))
        yield Block(none, none, *key_table(own, rows), np.zeros(rows, np.int64), [], 1, 0)


def _first_rows(block: Block, rows: int) -> Block:
    faults = [fault for fault in block.faults if fault.line < block.lines[rows - 1]]
    kept = {name: getattr(block, name)[:rows] for name in ("labels", "numbers", "lines")}
    return replace(block, **kept, faults=faults, is_unterminated=False)


def set_aside(faults: list[Fault], shard: Shard, rule: BadRowRule, report: ShardReport, path: Path) -> None:
    report.bad_rows += len(faults)
    # The share over all logs is checked later; this only ends a hopeless run early.
    is_hopeless = report.bad_rows > max(_BAD_ROWS_BEFORE_GIVING_UP, report.rows) and rule.gives_up
    if rule.skips and (fatal := next((fault for fault in faults if fault.is_fatal), None)):
        raise InputError(f"{shard.log.source.name}:{fatal.line + _lines_before(shard)}: {fatal.reason}")
    if not rule.skips or is_hopeless:
        advice = "; most rows here are bad, which is too many to skip" if rule.skips else ""
        raise InputError(
            f"{shard.log.source.name}:{faults[0].line + _lines_before(shard)}: {faults[0].reason}{advice}"
        )
    report.bad_rows_file = path.name
    with path.open("a", encoding="utf-8") as file:
        for fault in faults:
            text = fault.text.decode(errors="backslashreplace")
            file.write(json.dumps({"line": fault.line, "reason": fault.reason, "text": text}) + "\n")


def _lines_before(shard: Shard) -> int:
    if shard.log.dialect or shard.log.json:
        return lines_before(shard.log.source, shard.start)
    from preproc.logs.readers.parquet.reader import rows_before

    return rows_before(shard)


def cut_token(block: Block, shard: Shard) -> str | None:
    """The last row's last token, if the others in its column share one greater length."""
    tokens = shard.log.columns.tokens
    if not block.is_unterminated or not len(block) or block.lines[-1] != block.next_line - 1:
        return None
    stored = [column for column, at in enumerate(tokens) if at < shard.log.width]
    filled = [column for column in stored if block.keys[column, len(block) - 1]]
    if not filled:
        return None
    keys = block.keys[max(filled, key=tokens.__getitem__), : len(block)][-_ROWS_THAT_SHOW_A_LENGTH:]
    *others, last = (token_of(key, block.text) for key in keys if key)
    lengths = {len(token) for token in others}
    return last.decode() if len(lengths) == 1 and len(last) < min(lengths) else None
