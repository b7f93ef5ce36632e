"""Finding text files, and reading their lines."""

from __future__ import annotations

import glob
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from clickprep_core.errors import InputError, first_few
from clickprep_core.progress import log
from clickprep_core.tasks import heartbeat
from clickprep_core.text.source import Source

TEXT_SUFFIX = r"\.txt"
_COMPRESSED = r"(\.(gz|bz2|xz|zst))?"
_LINES_PER_HEARTBEAT = 256


def text_files(folder: Path, pattern: str, names: str = TEXT_SUFFIX) -> list[Path]:
    """List the files of a glob whose names end in the regex `names`, in any case, and log those that are left out."""
    listed = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 (Path.glob skips linked folders)
    files = [path for path in sorted(folder / name for name in listed) if not path.is_dir()]
    is_text = re.compile(f"({names}){_COMPRESSED}$", re.IGNORECASE).search
    if others := [path.name for path in files if not is_text(path.name)]:
        log.info(f"left out of {folder}, going by their names: {first_few(others)}")
    return [path for path in files if is_text(path.name)]


def without_suffix(path: Path) -> str:
    return re.sub(f"(?i)({TEXT_SUFFIX})?{_COMPRESSED}$", "", str(path))


def empty_file(name: object, line: int = 1) -> InputError:
    return InputError(f"{name}:{line}: the file is empty: it ends without a word")


def text_source(path: Path) -> Source:
    """Look at a file before any work starts. It may be compressed."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, where a file is needed")
    if path.is_file() and not path.stat().st_size:
        raise empty_file(path)
    source = Source.at(path)
    if source.form != "text":
        raise InputError(f"{path}: is a {source.packing[-1]} file, where plain text is needed")
    return source


def stored_bytes(sources: Iterable[Source]) -> int:
    """Give the total of the progress that `numbered_lines` reports for them."""
    return sum(source.size for source in sources)


def numbered_lines(source: Source, most: int = -1) -> Iterator[tuple[int, str]]:
    """Yield each line, with its number and a newline at its end. One of over `most` characters comes in parts."""
    with source.open() as (stream, stored):
        # Bytes that are not UTF-8 pass through, to be reported with their line.
        text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        number, reported = 1, 0
        lines = chain(iter(partial(text.readline, most), ""), [""])
        for count, (line, following) in enumerate(pairwise(lines)):
            if not line.isascii():
                _require_utf8(source, number, line)
            elif not count and "\0" in line[:2]:
                raise InputError(
                    f"{source.name}:1: begins with a zero byte, as UTF-16 does; save the file as UTF-8"
                )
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
