"""From the user's inputs to logs: found, ordered, and with their form and columns understood."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from clickprep_core.errors import first_few
from clickprep_core.location import Location
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, run_on_threads
from clickprep_core.text.dialect import Clues
from clickprep_core.text.guesses import is_value
from clickprep_core.text.source import Source
from preproc.checks.files import InputFiles
from preproc.features.recipe import Recipe
from preproc.logs.discovery.listing import LOOKING_THREADS, Found, Look
from preproc.logs.discovery.order import NameRules, find_logs
from preproc.logs.header import OTHER_LABELS
from preproc.logs.log import Log, Shard
from preproc.logs.readers.delta import in_delta_table
from preproc.logs.readers.json_lines import with_named_keys, with_shared_keys
from preproc.logs.readers.registry import open_log
from preproc.logs.splits import LAST_DAY_RULES, split_shares
from preproc.planning.roles import lacks_label
from preproc.vocabulary.saved import SavedTransform

Inputs = Mapping[str | None, Sequence[Location]]  # places by split, or under None

NO_INPUT = "no input: name files, folders, globs or URLs"
_LIKELY_NAMES = frozenset({"label", *OTHER_LABELS} - {"y"})  # in a header; `y` may be a token for yes


def open_logs(
    inputs: Inputs,
    recipe: Recipe,
    saved: SavedTransform | None = None,
    tables: Collection[Source] = (),
) -> InputFiles:
    """Find, order and open the logs. The files of side `tables` are passed over if they lie among the inputs."""
    opened = cache(partial(open_log, options=recipe.text_options(), clues=_clues(recipe, saved)))
    found, passed_over = find_logs(
        inputs,
        lambda test, train: lacks_label(opened(test).header, opened(train).header, recipe),
        _name_rules(recipe, is_all_test=saved is not None and not saved.is_extended, tables=tables),
    )
    found = _without_descriptions(found, passed_over)
    tasks = [partial(opened, each.source) for each in found]
    files = with_shared_keys(run_on_threads(Stage.evenly("plan", tasks, "files"), LOOKING_THREADS))
    files = [
        in_delta_table(file, each.in_table) if each.in_table else file
        for each, file in zip(found, files, strict=True)
    ]
    named = _named_columns(recipe)
    files = [file.with_nested([*map(str, saved.plan.columns if saved else ()), *named]) for file in files]
    if saved is None:
        of_tables = tuple(f"{table.name.lower()}." for table in recipe.side_tables())
        files = with_named_keys(files, [name for name in named if not name.lower().startswith(of_tables)])
    files = [
        replace(file, log=replace(file.log, day=each.day.name if each.day else None, split=each.split))
        for each, file in zip(found, files, strict=True)
    ]
    unplaced = [each.source.name for each in found if not each.is_placed]
    openers = [partial(lambda look: opened(look()), look) for look in passed_over]
    return InputFiles(files, unplaced, openers)


def _name_rules(recipe: Recipe, is_all_test: bool, tables: Collection[Source]) -> NameRules:
    """A built-in recipe's split is for the benchmark's one file, so its published splits stay as they are named."""
    split, shares = recipe.split, split_shares(recipe.split)
    by_days = (split is None and not is_all_test) or str(split) in LAST_DAY_RULES
    return NameRules(
        gives_splits=split is None or "split" in (recipe.built_in or ()),
        gives_days=by_days,
        order_decides=by_days or bool(shares and max(shares) < 1),
        pattern=recipe.logs,
        tables=tables,
    )


def _without_descriptions(files: Sequence[Found], passed_over: list[Look]) -> list[Found]:
    """Beside logs of another form, the .json files of a folder describe them."""
    described: list[Found] = []
    others: list[Found] = []
    for each in files:
        (described if each.was_listed and each.source.name.lower().endswith(".json") else others).append(each)
    if not described or all(".json" in each.source.name.lower() for each in others):
        return list(files)
    names = first_few([each.source.name for each in described])
    log.info(f"left out the .json files, since the logs have another form: {names}")
    passed_over += [each.source.with_packing_found for each in described]
    return others


def limit_rows(logs: Sequence[Log], rows: int, count_good_rows: Callable[[Shard], int]) -> list[Log]:
    """Keep the first rows of each day or named split, in equal shares, so that a trial has all splits."""
    groups = [list(group) for _, group in itertools.groupby(logs, lambda each: (each.split, each.day))]
    limited = []
    for index, group in enumerate(groups):
        left = (rows + index) // len(groups)
        for each in group:
            if left:
                limited.append(replace(each, max_rows=left, estimated_rows=min(left, each.estimated_rows)))
                left -= count_good_rows(Shard(limited[-1], 0)) if each is not group[-1] else 0
    return limited


def _clues(recipe: Recipe, saved: SavedTransform | None) -> Clues:
    """Gather what the recipe and a saved transform say about a file's columns, before it is read."""
    stored = (saved and saved.header.names) or ()
    names = frozenset(
        name.lower() for name in (*stored, *_named_columns(recipe)) if name and not is_value(name)
    )
    reads_only_named = recipe.features is not None or recipe.categorical is not None
    clues = Clues(names, _LIKELY_NAMES, reads_only_named=reads_only_named)
    if saved is None:
        labels = recipe.column_names(labels_only=True) or ["0"]
        return replace(clues, labels=tuple(int(at) for at in labels if re.fullmatch("[0-9]{1,9}", at)))
    model, rules = saved.header, saved.plan.rules
    positions = tuple(model.positions("labels", saved.plan.label_columns))
    return replace(
        clues,
        labels=positions,
        widths=(model.width, model.width - len(positions)),  # new logs may lack the labels
        expects_no_header=not stored,
        marks=(rules.decimal, rules.thousands) if rules.thousands or rules.decimal != "." else None,
        reads_only_named=True,
    )


def _named_columns(recipe: Recipe) -> list[str]:
    """Take the names out of lists with commas. A dash may be part of a name, or make a range such as C1-C9."""
    names: list[str] = []
    for item in (item.strip() for listed in recipe.column_names() for item in listed.split(",")):
        ends = re.fullmatch(r"(\D*\d+)(?:-|\.\.)(\D*\d+)?", item)
        names += ends.groups("") if ends else [item]
    return names
