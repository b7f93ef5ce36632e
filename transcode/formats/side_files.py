"""The files that trainers start from: HugeCTR's file lists and _metadata.json, and the names of FuxiCTR's."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.text.dialect import encoding_of
from transcode.formats.files import Piece, write_text

FILE_LIST_NAME = "_file_list.txt"
METADATA_NAME = "_metadata.json"
FEATURE_MAP_NAME = "feature_map.json"
CONFIG_NAME = "dataset_config.yaml"
_MOST_BYTES = 64 << 20  # that are read of a file list
_GROUPS = ("labels", "conts", "cats")


def write_file_list(folder: Path, split: str, listed_folder: str, names: Sequence[str]) -> Piece:
    """Write a count, and then that many paths."""
    lines = [str(len(names)), *(f"{listed_folder}/{name}" for name in names)]
    return write_text(folder, f"{split}/{FILE_LIST_NAME}", "\n".join(lines) + "\n")


def require_listable(folder: str) -> None:
    if "\n" in folder or "\r" in folder:
        raise InputError(f"a file list cannot name {folder!r}, as it holds a line break; pass --path-prefix")


def read_file_list(path: Path) -> tuple[int, list[str]]:
    """Give the count in a file list's first line, and its other lines."""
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
    return count, lines


def read_entries(path: Path) -> list[Path]:
    """Read the paths that HugeCTR would, as they are written."""
    count, lines = read_file_list(path)
    # HugeCTR 3.7's generator lists each file twice in a row under the right count.
    is_doubled = len(lines) == 2 * count and lines[::2] == lines[1::2]
    return [Path(line) for line in (lines[::2] if is_doubled else lines[:count])]


def listed_files(path: Path) -> list[Path]:
    """Find the files that a file list or a _metadata.json names, even if they have moved together with it."""
    if path.name == METADATA_NAME:
        return Metadata.load(path).files()
    if not (entries := read_entries(path)):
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


def write_metadata(
    folder: Path, split: str, rows: Mapping[str, int], columns: Sequence[str], groups: Sequence[Sequence[str]]
) -> Piece:
    """Write a split's metadata from the rows of each file, all columns, and those of labels, dense values and keys."""
    index = {name: position for position, name in enumerate(columns)}
    files = [{"file_name": PurePosixPath(name).name, "num_rows": count} for name, count in rows.items()]
    document = {"file_stats": files}
    for key, group in zip(_GROUPS, groups, strict=True):
        document[key] = [{"col_name": name, "index": index[name]} for name in group]
    return write_text(folder, f"{split}/{METADATA_NAME}", json.dumps(document, indent=1) + "\n")


@dataclass(frozen=True)
class Metadata:
    """The rows of a split's Parquet files, and which columns have which role."""

    path: Path
    rows: dict[str, int]  # by base name
    groups: list[dict[int, str]]  # for labels, dense values and keys: column names by index

    @classmethod
    def load(cls, path: Path) -> Metadata:
        try:
            document = json.loads(path.read_bytes())
            rows = {PurePosixPath(f["file_name"]).name: int(f["num_rows"]) for f in document["file_stats"]}
            groups = [{int(c["index"]): str(c.get("col_name")) for c in document[key]} for key in _GROUPS]
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
        except KeyError as error:
            raise InputError(f"{path}: lacks the key {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"{path}: not HugeCTR's list of files and columns ({error})") from None
        if len({index for group in groups for index in group}) < sum(len(document[key]) for key in _GROUPS):
            raise InputError(f"{path}: two columns have the same index")
        return cls(path, rows, groups)

    def files(self) -> list[Path]:
        """List the Parquet files. HugeCTR 3.7's generator records gen_K.parquet as K.parquet."""
        folder = self.path.parent
        is_prefixed = not any((folder / name).exists() for name in self.rows) and any(folder.glob("gen_*"))
        return [folder / (f"gen_{name}" if is_prefixed else name) for name in self.rows]

    def columns(self, names: Sequence[str]) -> list[list[str]]:
        """Pick each group's columns from a file's `names`. As in HugeCTR, the index alone decides."""
        for key, group in zip(_GROUPS, self.groups, strict=True):
            for index, name in group.items():
                if not 0 <= index < len(names):
                    cause = f"index {index}, but the files have {len(names)} columns"
                    raise InputError(f"{self.path}: {key}: {cause}")
                if name != names[index] and name in names:
                    log.warning(f"{self.path}: {key}: index {index} is the column {names[index]}, not {name}")
        return [[names[index] for index in sorted(group)] for group in self.groups]
