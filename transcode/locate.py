"""Finding the FeatureSpec, stored or inferred, of the dataset at a path."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from clickprep_core.checks import Checks, Facts
from clickprep_core.errors import InputError
from feature_spec.document import load_spec
from feature_spec.model import SPEC_NAME, SPEC_SUFFIXES, FeatureSpec
from transcode.formats import inferred_spec
from transcode.formats.options import ROLES, TEXT_OPTIONS, InputOptions
from transcode.formats.registry import format_of_chunk
from transcode.formats.side_files import (
    CONFIG_NAME,
    FILE_LIST_NAME,
    METADATA_NAME,
    listed_files,
    read_entries,
    read_file_list,
)
from transcode.manifest import FIT_COMMAND, MANIFEST_NAME, Manifest
from transcode.mirror import Mirror
from transcode.output.folder import Folder, OpenedVersion, require_finished

_SPLIT_WORDS = {"train": "train", "test": "test", "eval": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "validation")


@dataclass(frozen=True)
class LocatedDataset:
    folder: Path
    spec: FeatureSpec
    manifest: Manifest | None = None
    file_lists: dict[str, Path] = field(default_factory=dict)  # by split
    url: str | None = None  # what `folder` is a copy of
    followed_lists: tuple[Path, ...] = ()  # the file lists that named its files, where no spec did
    version: OpenedVersion = field(default_factory=OpenedVersion)


FILE_LIST_CHECKS = Checks[LocatedDataset]()


@FILE_LIST_CHECKS.add(
    "cut-file",
    "lists {files} files but counts {count}, so as in HugeCTR the others would not be read",
    "Mend the count in its first line",
)
def _uncounted_files(located: LocatedDataset) -> Iterator[Facts]:
    """A file list names more files than it counts."""
    for path in located.followed_lists:
        count, lines = read_file_list(path)
        if len(set(lines)) > count:
            yield {"place": path, "files": len(set(lines)), "count": count}


def locate(path: Path, options: InputOptions) -> LocatedDataset:
    """Find the dataset at an absolute path, which is anything that `open_dataset` takes."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    folder = path if path.is_dir() else path.parent
    require_finished(folder)
    if path.suffix.lower() in SPEC_SUFFIXES and not path.is_dir():
        return _with_spec(path, options)
    if (path.is_dir() or path.name == MANIFEST_NAME) and (spec_path := _spec_in(folder)):
        return _with_spec(spec_path, options)
    if located := _split_of_parent(path, folder, options):
        return located
    if path.is_dir():
        return _in_folder(path, options)
    if path.name == METADATA_NAME or _is_file_list(path):
        return _listed(path, [path], options)
    if path.suffix in (".parquet", ".data") and options.dense_dim is None:
        return LocatedDataset(folder, inferred_spec.listed_spec(path, {"train": [path]}, options))
    return LocatedDataset(folder, inferred_spec.raw_spec(path, options))


def locate_copy(mirror: Mirror, options: InputOptions) -> LocatedDataset:
    """Find a dataset at a URL in the cache, after downloading what the cache lacks."""
    with mirror.naming_urls():
        located = locate(mirror.fetch(), options)
    return replace(located, url=mirror.with_urls(located.folder))


def _spec_in(folder: Path) -> Path | None:
    """Find feature_spec.yaml, or else the spec that the manifest lists."""
    if (folder / SPEC_NAME).exists():
        return folder / SPEC_NAME
    manifest = Manifest.find(folder)
    names = [name for name in manifest.files if name.endswith(SPEC_SUFFIXES)] if manifest else []
    names.sort(key=lambda name: name == CONFIG_NAME)  # FuxiCTR's config is no spec
    return folder / names[0] if names else None


def _with_spec(path: Path, options: InputOptions) -> LocatedDataset:
    version = OpenedVersion.of(path.parent)
    spec, folder = load_spec(path), path.parent
    formats = [format_of_chunk(chunk.type) for chunks in spec.sources.values() for chunk in chunks]
    is_text = any(format and format.is_text for format in formats)
    options.allow_only((*ROLES, *TEXT_OPTIONS) if is_text else ROLES, f"the dataset that {path} describes")
    sources = {
        split: tuple(replace(chunk, options=chunk.options | options.given(TEXT_OPTIONS)) for chunk in chunks)
        for split, chunks in spec.sources.items()
    }
    manifest = Manifest.find(folder)
    lists = {split: folder / split / FILE_LIST_NAME for split in sources}
    lists = {split: file for split, file in lists.items() if file.is_file()}
    is_described = manifest is not None and path.name in manifest.files
    return LocatedDataset(
        folder, replace(spec, sources=sources), manifest if is_described else None, lists, version=version
    )


def _split_of_parent(path: Path, folder: Path, options: InputOptions) -> LocatedDataset | None:
    """Open one split through its dataset's spec, which knows the slots and survives a move."""
    if (Folder(folder.parent).staging / folder.name).exists():
        require_finished(folder.parent)
    spec_path = folder.parent / SPEC_NAME
    chunks = load_spec(spec_path).sources.get(folder.name, ()) if spec_path.exists() else ()
    names = [name for chunk in chunks for name in chunk.files]
    if not chunks or any(Path(name).parent.name != folder.name for name in names):
        return None
    if is_list := path.is_file() and _is_file_list(path):
        listed = tuple(f"{folder.name}/{entry.name}" for entry in read_entries(path))
        if len(chunks) != 1 or not set(listed) <= set(names):
            return None
        names = list(listed)
    elif not (path.is_dir() or path.name == METADATA_NAME or names == [f"{folder.name}/{path.name}"]):
        return None
    whole = _with_spec(spec_path, options)
    chunks = whole.spec.sources[folder.name]
    chunks = (replace(chunks[0], files=tuple(names)),) if len(chunks) == 1 else chunks
    spec = replace(whole.spec, sources={folder.name: chunks})
    return replace(whole, spec=spec, followed_lists=(path,) if is_list else ())


def _in_folder(folder: Path, options: InputOptions) -> LocatedDataset:
    children = sorted(child for child in folder.iterdir() if child.is_dir() and child.name[0] != ".")
    if lists := _lists_in(folder) or [path for child in children for path in _lists_in(child)]:
        return _listed(folder, lists, options)
    if splits := [child for child in (folder, *children) if (child / "label.bin").is_file()]:
        return LocatedDataset(folder, inferred_spec.split_binary_spec(folder, splits, options))
    if (manifest := Manifest.find(folder)) and manifest.command in (FIT_COMMAND, "export"):
        raise InputError(
            f"{folder}: `clickprep {manifest.command}` wrote it, so it has no rows; name a prepared dataset"
        )
    specs = [path.name for path in sorted(folder.iterdir()) if path.suffix.lower() in SPEC_SUFFIXES]
    hint = f"to use {specs[0]}, give its path" if specs else "raw logs are encoded by `clickprep prepare`"
    raise InputError(f"{folder}: holds no {SPEC_NAME}, file list or {METADATA_NAME}; {hint}")


def _lists_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*file_list*.txt")) or list(folder.glob(METADATA_NAME))


def _is_file_list(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(64)
    is_named_so = "file_list" in path.name and path.suffix == ".txt"
    return is_named_so or re.match(rb"(\xef\xbb\xbf)? *\d+ *\r?\n[^\0]+$", head) is not None


def _listed(path: Path, lists: list[Path], options: InputOptions) -> LocatedDataset:
    folder = path if path.is_dir() else path.parent
    by_split: dict[str, Path] = {}
    for file in lists:
        split = _split_name(file, folder, is_alone=[other.parent for other in lists].count(file.parent) == 1)
        if by_split.setdefault(split, file) != file:
            raise InputError(
                f"{by_split[split]} and {file} both look like the list of {split}; give one's path"
            )
    train_first = sorted(by_split, key=lambda split: split != "train")
    files = {split: listed_files(by_split[split]) for split in train_first}
    file_lists = {split: file for split, file in by_split.items() if file.name != METADATA_NAME}
    spec = inferred_spec.listed_spec(path, files, options)
    return LocatedDataset(folder, spec, file_lists=file_lists, followed_lists=tuple(file_lists.values()))


def _split_name(file: Path, folder: Path, is_alone: bool) -> str:
    """Name a split after its list, or else after the list's folder if it is the only one there."""
    words = re.findall("[a-z]+", file.stem.lower())
    if is_alone:
        words.append(file.parent.name.lower())
    fallback = "train" if file.parent == folder else file.parent.name
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), fallback)
