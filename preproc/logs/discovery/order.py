"""The files of a job, in row order, each with the day and the split that its path gives it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import reduce
from itertools import takewhile
from operator import and_

from clickprep_core.errors import InputError, first_few
from clickprep_core.location import Location
from clickprep_core.progress import log
from clickprep_core.text.source import Source
from preproc.logs.discovery.chronology import (
    Day,
    as_dates,
    check_days,
    dated_days,
    is_alphabetical,
    outside_the_series,
    series_order,
    undated,
    warn_of_gaps,
)
from preproc.logs.discovery.listing import Found, Look, list_files
from preproc.logs.discovery.patterns import FORM_SUFFIXES, HOUR, SAVED_TABLE, SPLIT_WORDS, SUBMISSION, WORD
from preproc.logs.discovery.tree import Tree
from transcode.batch import SPLITS

LacksLabel = Callable[[Source, Source], bool]  # whether a test file lacks the label that a train file has
SPLIT_FLAGS = "--train, --test and --validation"


@dataclass(frozen=True)
class NameRules:
    """What the files' names may decide, given the setting `split`. `day_<N>` and `day=<date>` are always days."""

    gives_splits: bool  # whether names such as train.csv give splits
    gives_days: bool  # whether dates such as dt=20310301 give days, or only the order
    order_decides: bool  # whether the files' order decides which rows are train
    pattern: str | None = None  # of the logs' names, if other files lie among them
    tables: Collection[Source] = ()  # files that are no logs


def find_logs(
    inputs: Mapping[str | None, Sequence[Location]], lacks_label: LacksLabel, rules: NameRules
) -> tuple[list[Found], list[Look]]:
    """List the job's files in row order, and those passed over. `inputs` has paths by split, or under None."""
    passed_over: list[Look] = []
    tree = Tree()  # one for all splits, so that a table's log is read once
    groups = {}
    for split, paths in inputs.items():
        logs = _logs_among(list_files(paths, tree, passed_over), rules, passed_over)
        groups[split] = _without_contest_files(logs, lacks_label, split is None, passed_over)
    if None in groups and rules.gives_splits:
        groups = _by_split_name(groups[None])
    files = []
    for split, own in groups.items():
        own_rules = NameRules(False, False, False) if split else rules
        ordered = _as_days(own) or (_in_order(own, own_rules) if None in inputs else _without_days(own))
        files += [replace(found, split=split) for found in ordered]
    _require_distinct(files)
    return files, passed_over


def is_named_like(path: str, pattern: str) -> bool:
    """Match the end of a path, in any letter case. A wildcard stays within one name."""
    names, parts = path.lower().split("/"), pattern.lower().split("/")
    pairs = zip(reversed(names), reversed(parts), strict=False)
    return len(names) >= len(parts) and all(name == part or fnmatchcase(name, part) for name, part in pairs)


def _logs_among(files: list[Found], rules: NameRules, passed_over: list[Look]) -> list[Found]:
    """Leave out side tables, and files that the pattern does not name. Neither rule leaves out all."""
    tables = {(source.location.identity, source.member) for source in rules.tables}
    logs = [each for each in files if (each.source.location.identity, each.source.member) not in tables]
    files = logs or files
    others = [each for each in files if rules.pattern and not is_named_like(each.source.name, rules.pattern)]
    if not others or len(others) == len(files):
        return files
    log.info(
        f"left out what does not match {rules.pattern}: {first_few([each.source.name for each in others])}"
    )
    passed_over += [each.source.with_packing_found for each in others]
    return [each for each in files if is_named_like(each.source.name, str(rules.pattern))]


def _without_contest_files(
    files: list[Found], lacks_label: LacksLabel, may_be_a_glob: bool, passed_over: list[Look]
) -> list[Found]:
    """Leave out the sample submission and any unlabelled test file that lie beside a contest's train file."""
    names = split_names([found.path for found in files])
    if "train" not in names:
        return files
    train = files[names.index("train")].source
    kept = []
    for found, name in zip(files, names, strict=True):
        path = found.source.name
        if not (found.was_listed or may_be_a_glob) or name == "train":
            kept.append(found)
        elif SUBMISSION.search(path.rpartition("/")[2]):
            log.info(f"{path}: left out, as it is a sample submission")
            passed_over.append(found.source.with_packing_found)
        elif name is not None and lacks_label(found.source, train):
            log.info(f"{path}: left out, as it has no labels; encode it later with --vocabulary")
        else:
            kept.append(found)
    return kept


def _by_split_name(files: list[Found]) -> dict[str | None, list[Found]]:
    """Group the files by split, if their names show train and another one. `eval` takes a split that is free."""
    names = split_names([found.path for found in files])
    if "train" not in names or not set(names) - {"train", None}:
        return {None: files}
    free = next((split for split in ("test", "validation") if split not in names), None)
    splits = [free if name == "eval" else name for name in names]
    if None in splits:
        raise InputError(
            f"{files[splits.index(None)].path}: cannot tell its split, though {files[names.index('train')].path} "
            f"and others are named as splits; name the files with {SPLIT_FLAGS}"
        )
    groups: dict[str | None, list[Found]] = {}
    for split in SPLITS:
        if own := [found for found, its in zip(files, splits, strict=True) if its == split]:
            log.info(f"{split}, by name: {first_few([found.source.name for found in own])}")
            groups[split] = own
    return groups


def _as_days(files: list[Found]) -> list[Found] | None:
    """Order files that are all named as days."""
    days = [found.day for found in files if found.day]
    if len(days) < len(files):
        return None
    _require_distinct(files)
    days = as_dates(days, [found.path for found in files])
    order = sorted(range(len(files)), key=lambda at: days[at].number)
    check_days([days[at] for at in order])
    warn_of_gaps([days[at] for at in order])
    return [replace(files[at], day=days[at]) for at in order]


def _in_order(files: list[Found], rules: NameRules) -> list[Found]:
    """Order other files by the dates or numbers in their paths, and mark those that have no place."""
    paths, days = [found.path for found in files], list[Day]()
    has_days = len({found.day.name for found in files if found.day}) > 1
    with nullcontext() if rules.order_decides else suppress(InputError):  # such as dates that fit two orders
        days = [] if has_days else dated_days(paths)
    if days:
        hours = [int(match[1]) if (match := HOUR.search(path)) else 0 for path in paths]
        order = sorted(series_order(paths), key=lambda at: (days[at].number, hours[at]))
        if rules.gives_days:
            warn_of_gaps([days[at] for at in order])
        return [replace(files[at], day=days[at] if rules.gives_days else None) for at in order]
    odd = [path for path, found in zip(paths, files, strict=True) if has_days and not found.day]
    is_by_hand = not any(found.was_listed for found in files) and not is_alphabetical(paths)
    if is_by_hand or not (unplaced := set(odd or undated(paths) or outside_the_series(paths))):
        return [replace(files[at], day=None) for at in series_order(paths)]
    # Files without a place stop the run. If the user allows them, they come first, where they cannot be test.
    first = [replace(found, is_placed=not rules.order_decides) for found in files if found.path in unplaced]
    others = [found for found in files if found.path not in unplaced]
    return _without_days(first + (_as_days(others) or _in_order(others, replace(rules, gives_days=False))))


def _without_days(files: list[Found]) -> list[Found]:
    return [replace(found, day=None) for found in files]


def _require_distinct(files: Sequence[Found]) -> None:
    """Refuse a file that is there twice, or in two forms: its rows would count twice."""
    seen: dict[str, tuple[str, str]] = {}
    for source in (found.source for found in files):
        # The folder is resolved but not the file: several days may well be links to one sample.
        location = source.location
        identity = f"{(location.parent or location).identity}/{location.name}/{source.member or ''}"
        if (stem := FORM_SUFFIXES.sub("", identity)) in seen:
            earlier, name = seen[stem]
            twice = "is given twice" if earlier == identity else f"looks like {name} in another form"
            raise InputError(f"{source.name}: {twice}; keep one of the two, or name the files to read")
        seen[stem] = identity, source.name


def split_names(paths: Sequence[str]) -> list[str | None]:
    """Find the key of SPLIT_WORDS that sets each path apart from the others, if one does."""
    levels = zip(*(path.split("/")[:-1] for path in paths if not SAVED_TABLE.fullmatch(path)), strict=False)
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


def _splits_in(name: str) -> Counter[str]:
    words = [word.lower() for word in WORD.findall(name)]
    return Counter(split for word in words for split, own in SPLIT_WORDS.items() if own.fullmatch(word))
