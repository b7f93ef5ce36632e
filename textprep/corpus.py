"""Finding text files, and reading their lines."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.tasks import heartbeat
from clickprep_core.text.source import Source

_LINES_PER_HEARTBEAT = 256


def text_files(folder: Path, pattern: str = "*", names: str = r".*\.txt") -> list[Path]:
    """List the files that a glob finds and whose names match in any case. Hidden ones are left out."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if re.fullmatch(names, path.name, re.IGNORECASE)
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def text_source(path: Path) -> Source:
    """Look at a file before any work starts. It may be compressed."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, where a file is needed")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}:1: the file is empty")
    source = Source.at(path)
    if source.form != "text":
        raise InputError(f"{path}: is a {source.packing[-1]} file, where plain text is needed")
    return source


def stored_bytes(sources: Iterable[Source]) -> int:
    """Give the progress that reading them reports."""
    return sum(source.size for source in sources)


def numbered_lines(source: Source, most: int = -1) -> Iterator[tuple[int, str]]:
    """Yield each line with a newline at its end. One of over `most` characters comes in parts."""
    with source.open() as (stream, stored):
        # Bytes that are not UTF-8 pass through, to be reported with their line.
        text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        number, reported = 1, 0
        for count, (line, following) in enumerate(
            pairwise(chain(iter(partial(text.readline, most), ""), [""]))
        ):
            if not line.isascii():
                _require_utf8(source, number, line)
            ends = line[-1] == "\n"
            yield number, line if ends or following else line + "\n"
            number += ends
            if not count % _LINES_PER_HEARTBEAT:
                heartbeat(stored.tell() - reported)
                reported = stored.tell()


def _require_utf8(source: Source, number: int, line: str) -> None:
    try:
        line.encode()
    except UnicodeEncodeError as error:
        byte = line[error.start].encode(errors="surrogateescape").hex()
        raise InputError(
            f"{source.name}:{number}: byte 0x{byte} is not UTF-8; save the file as UTF-8"
        ) from None
