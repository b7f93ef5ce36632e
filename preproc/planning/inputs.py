"""From the user's inputs to logs: found, ordered, and with their layout understood."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, run_on_threads
from clickprep_core.text.dialect import Clues
from clickprep_core.text.guesses import is_value
from preproc.features.recipe import Recipe
from preproc.logs.discovery.listing import LOOKING_THREADS, Found, first_few
from preproc.logs.discovery.order import find_logs
from preproc.logs.header import OTHER_LABELS, Table
from preproc.logs.log import Log, Shard
from preproc.logs.looking import LookedAt as LookedAt
from preproc.logs.looking import look_at as look_at
from preproc.logs.looking import with_shared_keys
from preproc.planning.matching import ColumnRoles, follow, follow_saved
from preproc.planning.roles import choose_roles, lacks_label
from preproc.planning.signed_labels import with_signed_labels

_LIKELY_NAMES = frozenset({"label", *OTHER_LABELS} - {"y"})  # which is also a token for yes


def look_at_logs(
    inputs: Mapping[str | None, Sequence[str | Path]],
    output: Path,
    recipe: Recipe,
    names: Sequence[str],
    splits_by_day: bool,
    saved: ColumnRoles | None = None,
) -> list[LookedAt]:
    """`inputs` has paths by split, or under None. `names` are likely to be in a header. Keeps row order."""
    look = cache(partial(look_at, recipe=recipe, names=names, saved=saved))
    files = find_logs(
        inputs,
        output,
        lambda test, train: lacks_label(look(test).table, look(train).table, recipe),
        reads_split_names=recipe.split is None,
        reads_dates=recipe.split == "last-day" or (recipe.split is None and splits_by_day),
    )
    files = _without_descriptions(files)
    looks = [partial(look, found.source) for found in files]
    looked = run_on_threads(Stage("plan", looks, [1] * len(looks), "files"), LOOKING_THREADS)
    looked = with_signed_labels(with_shared_keys(looked), recipe, saved)
    return [
        replace(each, log=replace(each.log, day=found.day.name if found.day else None, split=found.split))
        for found, each in zip(files, looked, strict=True)
    ]


def _without_descriptions(files: Sequence[Found]) -> list[Found]:
    """Beside logs of another form, the .json files of a folder describe them."""
    described: list[Found] = []
    others: list[Found] = []
    for each in files:
        (described if each.was_listed and each.source.name.lower().endswith(".json") else others).append(each)
    if not described or all(".json" in each.source.name.lower() for each in others):
        return list(files)
    log.info(f"left out, as not logs: {first_few([each.source.name for each in described])}")
    return others


def first_roles(table: Table, recipe: Recipe, saved: ColumnRoles | None) -> ColumnRoles:
    return follow_saved(saved, table, recipe) if saved else ColumnRoles(table, choose_roles(table, recipe))


def bind_roles(
    files: Sequence[LookedAt], first: ColumnRoles, recipe: Recipe, saved: ColumnRoles | None
) -> list[Log]:
    """Give every file's columns the roles that those of the first have."""
    logs = []
    for each in files:
        layout = follow_saved(saved, each.table, recipe) if saved else follow(first, each.table, recipe)
        if len(layout.columns.labels) != len(first.columns.labels):
            raise InputError(
                f"{each.table.place} and {first.table.place}: only one of them has labels; prepare them apart"
            )
        logs.append(each.log_of(layout.columns))
        if logs[-1].has_virtual_columns:
            from preproc.logs.virtual_columns import partition_numbers

            partition_numbers(logs[-1])  # refuses a bad value before any work
    return logs


def limit_rows(logs: Sequence[Log], rows: int, count_good_rows: Callable[[Shard], int]) -> list[Log]:
    """The first rows of each day or named split, in equal shares, so that a trial has all the splits."""
    groups = [list(group) for _, group in itertools.groupby(logs, lambda each: (each.split, each.day))]
    limited = []
    for index, group in enumerate(groups):
        left = (rows + index) // len(groups)
        for each in group:
            if left:
                limited.append(replace(each, max_rows=left, estimated_rows=min(left, each.estimated_rows)))
                left -= count_good_rows(Shard(limited[-1], 0)) if each is not group[-1] else 0
    return limited


def clues_of(recipe: Recipe, saved_names: Sequence[str], saved: ColumnRoles | None) -> Clues:
    given = [part for spelled in recipe.column_names() for part in _parts(spelled)]
    names = frozenset(name.lower() for name in (*saved_names, *given) if name and not is_value(name))
    if saved is not None:  # new logs may lack the labels
        widths = saved.table.width, saved.table.width - len(saved.columns.labels)
        return Clues(names, _LIKELY_NAMES, saved.columns.labels, widths, expects_no_header=not saved_names)
    labels = recipe.column_names(labels_only=True) or ["0"]
    return Clues(names, _LIKELY_NAMES, tuple(int(at) for at in labels if re.fullmatch("[0-9]{1,9}", at)))


def _parts(spelled: str) -> list[str]:
    """Take the names out of a list with commas. A dash may be part of a name, or make a range such as C1-C9."""
    items = [item.strip() for item in spelled.split(",")]
    ranges = [re.fullmatch(r"(\D*\d+)(?:-|\.\.)(\D*\d+)?", item) for item in items]
    return [
        name or ""
        for item, ends in zip(items, ranges, strict=True)
        for name in (ends.groups() if ends else [item])
    ]
