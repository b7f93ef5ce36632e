"""One input file, understood, and the pieces in which it is read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from clickprep_core.text.dialect import Columns, Dialect
from clickprep_core.text.source import Source
from preproc.logs.discovery.patterns import partition_of

if TYPE_CHECKING:
    from preproc.logs.readers.json_lines import JsonLayout


@dataclass(frozen=True)
class Log:
    source: Source
    columns: Columns  # positions in this file, and from `width` on, in `partition`; may lack the label
    names: tuple[str, ...] | None  # of all its columns, if it names them
    dialect: Dialect | None  # None for Parquet and JSON Lines
    estimated_rows: int
    row_groups: int = 0  # of Parquet
    day: str | None = None
    split: str | None = None  # if the user named one for it
    max_rows: int | None = None  # read no more than this
    tokens: Iterable[Sequence[Any]] | None = (
        None  # in place of a file: blocks of Arrow strings, a column each
    )
    json: JsonLayout | None = None

    @property
    def form(self) -> str:
        """In words, for the user."""
        packing = "".join(f"{layer} " for layer in self.source.packing)
        if self.dialect is None:
            return f"{packing}JSON Lines" if self.json else "Parquet"
        return f"{packing}{self.dialect.describe()}"

    @property
    def is_plain_text(self) -> bool:
        """Uncompressed UTF-8 with a row on each line, so that reading can start at any byte."""
        is_plain_json = self.json is not None and self.json.encoding == "utf-8"
        return not self.source.packing and (self.dialect.can_be_cut if self.dialect else is_plain_json)

    @property
    def needs_shared_reader(self) -> bool:
        """Whether an engine's own parser would read even its simplest lines differently."""
        dialect = self.dialect
        return (
            dialect is None
            or self.has_virtual_columns
            or bool(dialect.has_line_breaks or dialect.missing or self.columns.signed_labels)
        )

    @property
    def width(self) -> int:
        return self.dialect.fields if self.dialect else len(self.names or ())

    def column_name(self, position: int) -> str:
        if position >= self.width:
            return f"folder key {list(self.partition)[position - self.width]}"
        return f"column {position} ({self.names[position]})" if self.names else f"column {position}"

    @property
    def partition(self) -> dict[str, str]:
        """All `key=value` folders of its path, outermost first. A missing value is empty."""
        return partition_of(self.source.name)

    @property
    def stored_columns(self) -> Columns:
        """The wanted columns that the file itself holds."""
        roles = (self.columns.labels, self.columns.numbers, self.columns.tokens)
        labels, numbers, tokens = (tuple(at for at in own if at < self.width) for own in roles)
        return replace(self.columns, labels=labels, numbers=numbers, tokens=tokens)

    @property
    def has_virtual_columns(self) -> bool:
        """Whether some wanted columns are partition keys, which only the shared reader fills in."""
        return self.tokens is None and self.stored_columns != self.columns


@dataclass(frozen=True)
class Shard:
    """Part of a log: the lines that begin in a range of bytes, or a range of Parquet row groups."""

    log: Log
    log_index: int
    start: int = 0
    stop: int | None = None
    share: float = 1.0  # of the log

    @property
    def stored_bytes(self) -> int:
        return int(self.log.source.size * self.share)

    @property
    def estimated_rows(self) -> int:
        return int(self.log.estimated_rows * self.share)

    def cut(self, rows: int) -> list[Shard]:
        """Pieces of about `rows` rows, in order. Compressed text cannot be cut, so it stays whole."""
        log = self.log
        first = max(self.start, log.dialect.first_byte if log.dialect else 0)
        extent = (self.stop or (log.source.size if log.is_plain_text else log.row_groups)) - first
        count = 1 if log.max_rows is not None else max(1, min(extent, round(self.estimated_rows / rows)))
        cuts = [first + extent * number // count for number in range(1, count)]
        ranges = zip([self.start, *cuts], [*cuts, self.stop], strict=True)
        return [Shard(log, self.log_index, *ends, self.share / count) for ends in ranges]


def cut_into_shards(logs: Sequence[Log], rows: int) -> list[Shard]:
    return [shard for index, log in enumerate(logs) for shard in Shard(log, index).cut(rows)]


def group_by_size(sizes: Sequence[int], target: int | Callable[[int], int]) -> list[slice]:
    """Runs of consecutive items that add up to about `target`, so that tiny ones share a task.

    A function gives each run's target from the size of that run and all later ones.
    """
    cuts, total, left = [0], 0, sum(sizes)
    for index, size in enumerate(sizes):
        if total and total + size > 1.25 * (target(left) if callable(target) else target):
            cuts.append(index)
            total, left = 0, left - total
        total += size
    return [slice(*ends) for ends in itertools.pairwise([*cuts, len(sizes)])]
