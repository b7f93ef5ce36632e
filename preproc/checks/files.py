"""Checks on which files are read, and in which order. They hold under Criteo's rules too."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

import xxhash

from clickprep_core.checks import Checks, Facts
from clickprep_core.errors import InputError
from clickprep_core.tasks import Stage, run_on_threads
from clickprep_core.text.fields import split_line
from clickprep_core.text.sniff import unended_lines
from clickprep_core.text.source import Source
from preproc.logs.discovery.listing import LOOKING_THREADS
from preproc.logs.discovery.order import SPLIT_FLAGS
from preproc.logs.header import Header
from preproc.logs.log import Log
from preproc.logs.readers.base import LogFile
from preproc.logs.readers.text import DelimitedReader

_FEWEST_ROWS = 10  # smaller files may be equal by chance, as empty parts are
_TOKENS_PER_SINGLE = 200  # with so many for each token that is seen only once, a new one is a surprise
_FIRST_BYTES = 1 << 20
_MOST_STRAYS = 12  # that the check reports
_UNPACKED_BYTES = 16 << 20  # the most compressed text that is read just to see its last lines
_TELLING_CHARACTERS = 100  # a column's other tokens need so many before their equal length means anything


@dataclass(frozen=True)
class InputFiles:
    files: Sequence[LogFile]  # in row order
    unplaced: Sequence[str]  # the names of those among them that have no place in that order
    passed_over: Sequence[Callable[[], LogFile]]  # each opens a file that was left out for its name


FILE_CHECKS = Checks[InputFiles]()


@FILE_CHECKS.add(
    "file-order",
    "has no place among the other files, which are dated or numbered, so train might be newer than test",
    f"Name it like them, or say which files are what with {SPLIT_FLAGS}",
    stops_criteo=True,
)
def _unplaced(inputs: InputFiles) -> Iterator[Facts]:
    """The files' order decides the split, and one file lacks the date or number that the others have."""
    return ({"place": name} for name in inputs.unplaced)


@FILE_CHECKS.add(
    "file-order",
    "has the columns of the logs but is not named like {example}, so it would be left out",
    "Name it like the others, move it away, or list the files to read",
    stops_criteo=True,
)
def _strays(inputs: InputFiles) -> Iterator[Facts]:
    """A file that is left out for its name has the logs' columns."""
    model = inputs.files[0].header

    def strays() -> Iterator[Header]:
        for opened in inputs.passed_over:
            with suppress(InputError):  # then it is no log
                if has_columns_of(header := opened().header, model):
                    yield header

    for header in itertools.islice(strays(), _MOST_STRAYS):
        yield {"place": header.place, "example": model.place.rpartition("/")[2]}


@FILE_CHECKS.add(
    "same-file",
    "holds the same bytes as {other}, so its rows would count twice",
    "Keep one of the two",
    stops_criteo=True,
)
def _copies(inputs: InputFiles) -> Iterator[Facts]:
    """Two inputs hold the same bytes, once unpacked."""
    files = [file for file in inputs.files if file.log.estimated_rows >= _FEWEST_ROWS]
    # Only files that agree in all that is cheaper to know are read to their ends.
    digests: dict[tuple[str, str | None, int | None], bytes] = {}

    def digest(size: int | None, file: LogFile) -> bytes:
        source = file.log.source
        key = source.location.identity, source.member, size  # links to one file are read once
        return digests.get(key) or digests.setdefault(key, _digest(source, size))

    groups = [files]
    for key in (lambda file: file.first_look, partial(digest, _FIRST_BYTES), partial(digest, None)):
        groups = [alike for group in groups for alike in _alike(group, key)]
    for first, *others in groups:
        yield from ({"place": file.header.place, "other": first.header.place} for file in others)


@FILE_CHECKS.add(
    "cut-file",
    "the last line has no newline, and ends in {token!r}, which looks like the start of a longer token",
    "Fetch the file again; if it is whole, end it with a newline",
    stops_criteo=True,
)
def _cut_short(inputs: InputFiles) -> Iterator[Facts]:
    """The last line has no newline, and its last token is the shortest of its column, or is how another begins."""
    logs = [file.log for file in inputs.files if isinstance(file.log.reader, DelimitedReader)]
    if sum(log.source.size for log in logs if log.source.packing) > _UNPACKED_BYTES:
        logs = [log for log in logs if not log.source.packing]
    logs = [log for log in logs if not log.source.tar_compression or log is logs[0]]
    tasks = [partial(_cut_token, log) for log in logs]
    tokens = run_on_threads(Stage.evenly("look", tasks, "files"), LOOKING_THREADS) if tasks else []
    for log, token in zip(logs, tokens, strict=True):
        if token:
            yield {"place": log.source.name, "token": token}


def _cut_token(log: Log) -> str | None:
    dialect = cast(DelimitedReader, log.reader).dialect
    with suppress(InputError):  # reading the file will say what is wrong with it
        lines = unended_lines(log.source, dialect)
        rows = [split_line(line, dialect.separator, dialect.quoting) for line in lines]
        if rows and (len(rows[-1]) == dialect.fields or dialect.padding):  # else it is a bad row
            at, last = len(rows[-1]) - 1, rows[-1][-1]
            others = Counter(row[at] for row in rows[:-1] if len(row) > at and row[at])
            return last if last and _looks_cut(last, others) else None
    return None


def _looks_cut(last: str, others: Counter[str]) -> bool:
    lengths = set(map(len, others))
    if last in others or others.total() < _FEWEST_ROWS or others.total() * min(lengths) < _TELLING_CHARACTERS:
        return False
    is_settled = _TOKENS_PER_SINGLE * (1 + sum(count == 1 for count in others.values())) <= others.total()
    starts_one = is_settled and any(each.startswith(last) and others[each] >= _FEWEST_ROWS for each in others)
    return starts_one or (len(lengths) == 1 and len(last) < min(lengths))


def has_columns_of(header: Header, model: Header) -> bool:
    """Tell whether a file is one of the logs. It may have further columns, or lack one."""
    if not header.names or not model.names:
        return header.width == model.width
    own, wanted = ({name.lower() for name in each} for each in (header.names, model.names))
    return own >= wanted or (len(wanted - own) == 1 and own < wanted and len(own) > 2)


def _alike(files: Sequence[LogFile], key: Callable[[LogFile], Hashable]) -> list[list[LogFile]]:
    """Group the files that share their key with another."""
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _digest(source: Source, size: int | None) -> bytes:
    """Hash the first `size` bytes, or all."""
    digest = xxhash.xxh3_128()
    with source.open() as (stream, _):
        while data := stream.read(size or _FIRST_BYTES):
            digest.update(data)
            if size:
                break
    return digest.digest()
