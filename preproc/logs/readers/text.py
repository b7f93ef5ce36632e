"""Reading delimited text."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import pyarrow as pa

from clickprep_core.progress import log
from clickprep_core.text.arrow_keys import arrow_tokens, fill_keys
from clickprep_core.text.dialect import Columns, Dialect, Padding
from clickprep_core.text.fields import split_line
from clickprep_core.text.guesses import refuse_sparse_text
from clickprep_core.text.reader import Block, read_blocks
from clickprep_core.text.sniff import Sniffed, decoded, sniff_dialect
from clickprep_core.text.source import Source
from preproc.logs.header import SAMPLE_ROWS, ColumnSample, Header
from preproc.logs.log import Log, LogReader, Shard, map_blocks
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.base import LogFile, NewFile
from preproc.logs.token_spelling import has_unusual_key
from preproc.logs.values import Findings, ValueRules, read_tokens

_FORMAT_SAMPLE_LINES = 200  # enough to recognise libsvm and its like


@dataclass(frozen=True)
class DelimitedReader(LogReader):
    dialect: Dialect

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.dialect.header

    @property
    def width(self) -> int:
        return self.dialect.fields

    def describe(self) -> str:
        return self.dialect.describe()

    def extent(self, source: Source) -> range:
        can_be_cut = self.dialect.can_be_cut and not source.packing
        return range(self.dialect.first_byte, source.size if can_be_cut else 0)

    def arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        log = shard.log
        columns = Columns(tokens=tuple(positions), has_labels=log.columns.has_labels)
        places = list(map(log.column_name, positions))
        with closing(read_blocks(log.source, self.dialect, columns, shard.start, shard.stop)) as blocks:
            for block in blocks:
                arrays = [arrow_tokens(keys[: len(block)], block.text) for keys in block.keys]
                read = block.lines.copy(), block.faults, block.next_line, block.stored_offset
                yield RawBlock(arrays, places, *read, log.rules, is_parsed=True)

    def blocks(self, shard: Shard) -> Generator[Block]:
        log = shard.log
        blocks = read_blocks(log.source, self.dialect, log.columns, shard.start, shard.stop)
        return map_blocks(partial(with_rules_applied, log=log), blocks)


@dataclass(frozen=True)
class _TextFile(LogFile):
    sniffed: Sniffed
    usual_marks: tuple[str, str] | None

    def log_of(self, columns: Columns, numbers: Sequence[int]) -> Log:
        """Only the columns of numbers show the decimal and thousands marks."""
        dialect = self.sniffed.dialect_for(Columns(numbers=tuple(numbers)), self.usual_marks)
        if dialect.padding == Padding.FOUND and dialect.fields - 1 in set(columns.tokens) - set(numbers):
            log.warning(
                f"{self.header.place}: trailing separators were stripped; short rows are padded with missing tokens"
            )
        unquotes = dialect.quoting != "none"
        rules = ValueRules(dialect.decimal, dialect.thousands, dialect.missing, unquotes)
        return replace(self.log, reader=DelimitedReader(dialect), rules=rules, columns=columns)

    def distinct_labels(self, position: int) -> set[float]:
        labels = set()
        for field in {row[position] for row in self.sniffed.rows() if position < len(row)}:
            with suppress(ValueError):
                labels.add(float(field.replace(",", ".")))
        return labels


def open_text_log(file: NewFile) -> LogFile:
    source, options, clues = file.source, file.options, file.clues
    refuse_sparse_text(source.name, decoded(file.sample.head[:_FORMAT_SAMPLE_LINES]), options.separator)
    sniffed = sniff_dialect(source, options, clues, sample=file.sample)
    dialect = sniffed.dialect
    sample = cache(partial(_sample_columns, sniffed.lines, dialect))
    is_known = any(name.lower() in clues.names | clues.likely_names for name in dialect.header or ())
    header = Header.of(
        source.name,
        dialect.fields,
        dialect.header,
        sampler=lambda positions: [sample()[at] for at in positions],
        likely_fault=_likely_fault(source, dialect),
    )
    is_guessed = bool(header.names) and options.header is None and not is_known
    header = replace(header, has_guessed_header=is_guessed)
    found = file.log_of(DelimitedReader(dialect), file.estimated_rows(sniffed.line_bytes))
    return _TextFile(header, found, [pa.string()] * dialect.fields, file.first_look, sniffed, clues.marks)


def plain_dialect(log: Log) -> Dialect | None:
    """Give the dialect if an engine's own parser would read the log's simplest lines as the shared reader does.

    Unless the rules are exact, a line is not simple if one of its tokens has another spelling.
    """
    if not isinstance(log.reader, DelimitedReader) or log.max_rows is not None:
        return None
    dialect = log.reader.dialect
    needs_shared_reader = (
        dialect.has_line_breaks, dialect.missing, log.columns.signed_labels, log.reads_partition, log.marks_missing
    )  # fmt: skip
    return None if any(needs_shared_reader) else dialect


def with_rules_applied(block: Block, log: Log) -> Block:
    """Apply the value rules, which the parser does not know: missing numbers, and the spelling of tokens."""
    if log.rules.is_exact:
        return block
    log.rules.blank_missing(block.numbers)
    findings = Findings("", log.rules, is_parsed=True)
    respelled = {
        at: read_tokens(arrow_tokens(keys, block.text), findings)
        for at, keys in enumerate(block.keys[:, : len(block)])
        if has_unusual_key(keys, block.text, log.rules.decimal)
    }
    return replace(block, text=fill_keys(block.keys, block.text, respelled)) if respelled else block


def _likely_fault(source: Source, dialect: Dialect) -> str | None:
    if any("\ufffd" in name for name in dialect.header or ()):
        place = f"{source.name}:{dialect.first_line - 1}"
        return f"{place}: the header is not UTF-8 text; convert the file, such as with iconv"
    if dialect.fields == 1:
        return f"{source.name}: found no separator in its rows; name it, as in --separator '~' or '\\x02'"
    return None


def _sample_columns(lines: Sequence[str], dialect: Dialect) -> list[ColumnSample]:
    """Take sampled lines apart into columns. Rows of another width would be out of step."""
    spread = lines[:: 1 + len(lines) // SAMPLE_ROWS]
    rows = (split_line(line, dialect.separator, dialect.quoting) for line in spread)
    whole = [row for row in rows if len(row) == dialect.fields]
    whole = [["" if field in dialect.missing else field for field in row] for row in whole]
    return [ColumnSample([row[at] for row in whole]) for at in range(dialect.fields)]
