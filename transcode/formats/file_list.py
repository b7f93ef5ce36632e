"""HugeCTR's file lists: a count, then that many paths."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.text.dialect import encoding_of
from transcode.formats.files import Piece, write_text

FILE_LIST_NAME = "_file_list.txt"
_MOST_BYTES = 64 << 20


def write_file_list(folder: Path, split: str, listed_folder: str, names: Sequence[str]) -> Piece:
    lines = [str(len(names)), *(f"{listed_folder}/{name}" for name in names)]
    return write_text(folder, f"{split}/{FILE_LIST_NAME}", "\n".join(lines) + "\n")


def require_listable(folder: str) -> None:
    if "\n" in folder or "\r" in folder:
        raise InputError(f"a file list cannot name {folder!r}, as it holds a line break; pass --path-prefix")


def read_entries(path: Path) -> list[Path]:
    """Read the listed paths as they are written."""
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES)
    encoding = encoding_of(data)
    text = os.fsdecode(data) if encoding == "utf-8" else data.decode(encoding, "replace")
    first, *lines = [line.strip() for line in text.removeprefix("\ufeff").split("\n") if line.strip()] or [""]
    if not (first.isascii() and first.isdigit() and len(first) < 10) or "\0" in text:
        raise InputError(f"{path}:1: expected a file list, which begins with the number of its files")
    count = int(first)
    if len(lines) < count:
        raise InputError(f"{path}:1: announces {count} files, but lists {len(lines)}")
    if len(set(lines)) > count:
        log.warning(f"{path}: lists {len(set(lines))} files; as in HugeCTR, only the first {count} are read")
    # HugeCTR 3.7's generator lists each file twice in a row under the right count.
    is_doubled = len(lines) == 2 * count and lines[::2] == lines[1::2]
    return [Path(line) for line in (lines[::2] if is_doubled else lines[:count])]


def locate_entries(path: Path, entries: Sequence[Path]) -> list[Path]:
    """Find the listed files, even if they have moved together with their list."""
    if not entries:
        return []
    # HugeCTR opens entries from its working directory, which is often the list's folder or one above it.
    candidates = [
        [base / entry for entry in entries] for base in (path.parent, Path.cwd(), *path.parent.parents)
    ]
    levels = zip(*(entry.parent.parts for entry in entries), strict=False)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
    beside = [[path.parent.joinpath(*entry.parts[cut:]) for entry in entries] for cut in range(1, shared + 1)]
    # The list in a copied dataset still names the original's files, but it is the copy that was asked for.
    candidates = beside + candidates if entries[0].is_absolute() else candidates + beside
    closest = max(candidates, key=lambda files: sum(map(os.path.isfile, files)))
    for entry, file in zip(entries, closest, strict=True):
        if not file.is_file():
            raise InputError(f"{path}: lists {entry}, which is neither there nor beside the list")
    if entries[0].is_absolute() and entries[0].is_file() and not entries[0].samefile(closest[0]):
        log.warning(
            f"{path}: names files in {entries[0].parent}; reading their copies in {closest[0].parent}"
        )
    return closest
