"""The files of a job, in row order, each with the day and the split that its path gives it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from operator import and_
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.remote import is_url
from clickprep_core.text.source import Source
from preproc.logs.discovery.days import Day, as_dates, check_days, dated_days, require_distinct, warn_of_gaps
from preproc.logs.discovery.listing import Found, first_few, list_files
from preproc.logs.discovery.patterns import HOUR, SPLIT_WORDS, SUBMISSION
from transcode.batch import SPLITS

LacksLabel = Callable[[Source, Source], bool]  # whether a test file lacks the label that a train file has
SPLIT_FLAGS = "--train, --test and --validation"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # also takes shopTrain apart


def find_logs(
    inputs: Mapping[str | None, Sequence[str | Path]],
    output: Path,
    lacks_label: LacksLabel,
    *,
    reads_split_names: bool,
    reads_dates: bool,
) -> list[Found]:
    """List the job's files in row order. `inputs` has paths by split, or under None.

    Names such as train.csv and dt=20310301 count only on request; `day_<N>` and `day=<date>` always do.
    """
    groups = {
        split: _without_contest_files(list_files(paths, output), lacks_label)
        for split, paths in inputs.items()
    }
    if None in groups:
        groups = _by_split_name(groups[None], reads_split_names)
    files = [
        replace(found, split=split)
        for split, own in groups.items()
        for found in _in_order(own, reads_dates and split is None)
    ]
    require_distinct([_identity(found) for found in files])
    return files


def _without_contest_files(files: list[Found], lacks_label: LacksLabel) -> list[Found]:
    """A contest's download has a sample submission and an unlabelled test file beside the train file."""
    names = split_names([found.source.name for found in files])
    if "train" not in names:
        return files
    train = files[names.index("train")].source
    kept = []
    for found, name in zip(files, names, strict=True):
        path = found.source.name
        if not found.was_listed or name == "train":
            kept.append(found)
        elif SUBMISSION.search(path.rpartition("/")[2]):
            log.info(f"{path}: left out, as it is a sample submission")
        elif name is not None and lacks_label(found.source, train):
            log.info(f"{path}: left out, as it has no labels; encode it later with --vocabulary")
        else:
            kept.append(found)
    return kept


def _by_split_name(files: list[Found], is_wanted: bool) -> dict[str | None, list[Found]]:
    """Files that the user lists one by one stay one log, in the order given."""
    paths = [found.source.name for found in files]
    names = split_names(paths)
    splits = choose_splits(paths, names) if is_wanted and all(found.was_listed for found in files) else None
    if splits is None:
        if set(names) - {"train", None}:
            named = [path for path, name in zip(paths, names, strict=True) if name]
            log.warning(
                f"{first_few(named)}: named as splits, but all files are read as one log; "
                f"to keep them apart, pass {SPLIT_FLAGS}"
            )
        return {None: files}
    groups: dict[str | None, list[Found]] = {}
    for split in SPLITS:
        if own := [found for found, its in zip(files, splits, strict=True) if its == split]:
            log.info(f"{split}, by name: {first_few([found.source.name for found in own])}")
            groups[split] = own
    return groups


def _in_order(files: list[Found], reads_dates: bool) -> list[Found]:
    paths = [found.source.name for found in files]
    days: list[Day] = [found.day for found in files if found.day]
    if len(days) == len(files):
        require_distinct([_identity(found) for found in files])
        days = as_dates(days, paths)
        check_days(sorted(days, key=lambda day: day.number))
        hours = [0] * len(files)
    elif len({day.name for day in days}) > 1:
        other = next(found for found in files if not found.day)
        log.warning(f"{other.source.name} is not named as a day, so all files are read in the order given")
        days = []
    else:
        days = dated_days(paths) if reads_dates else []
        hours = [int(match[1]) if (match := HOUR.search(path)) else 0 for path in paths]
    if not days:
        return [replace(found, day=None) for found in files]
    order = sorted(range(len(files)), key=lambda at: (days[at].number, hours[at]))
    warn_of_gaps([days[at] for at in order])
    return [replace(files[at], day=days[at]) for at in order]


def _identity(found: Found) -> str:
    """The file's folder is resolved but not the file: several days may well be links to one sample."""
    name = found.source.name
    return name if is_url(name) else str(Path(name).parent.resolve() / Path(name).name)


def split_names(paths: Sequence[str]) -> list[str | None]:
    """Find the key of SPLIT_WORDS that sets each path apart from the others, if one does."""
    levels = zip(*(path.split("/") for path in paths), strict=False)
    shared_levels = len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))
    by_part = [[_splits_in(part) for part in path.split("/")[shared_levels:]] for path in paths]
    # In dev_train.csv and dev_test.csv, `dev` says nothing.
    shared = reduce(and_, (sum(parts, Counter()) for parts in by_part))
    names: list[str | None] = []
    for parts in by_part:
        own = sum(parts, Counter()) - shared
        outermost = next((list(part & own) for part in parts if part & own), [])
        names.append(outermost[0] if len(outermost) == 1 else None)
    return names


def choose_splits(paths: Sequence[str], names: Sequence[str | None]) -> list[str] | None:
    """Give each path its split, if the names show train and another one."""
    if "train" not in names or not set(names) - {"train", None}:
        return None
    free = [split for split in ("test", "validation") if split not in names]
    splits = []
    for path, name in zip(paths, names, strict=True):
        if name is None or (name == "eval" and not free):
            raise InputError(
                f"{path}: cannot tell its split, though {paths[names.index('train')]} and others are named "
                f"as splits; name the files with {SPLIT_FLAGS}, or pass --split to read them as one log"
            )
        splits.append(free[0] if name == "eval" else name)
    return splits


def _splits_in(name: str) -> Counter[str]:
    words = [word.lower() for word in _WORD.findall(name)]
    return Counter(split for word in words for split, own in SPLIT_WORDS.items() if own.fullmatch(word))
