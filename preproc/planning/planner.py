"""Making a Plan from a caller's inputs and options, and refusing what cannot work."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from clickprep_core.errors import InputError
from preproc.engines import check_engine
from preproc.engines.placement import resolve_placement
from preproc.features.fused import DenseRule, FusedPlan, NoValues
from preproc.features.recipe import Recipe
from preproc.job import Job
from preproc.logs.reading import BadRowRule, RowReader, count_rows
from preproc.logs.splits import choose_split_rule
from preproc.logs.tables import is_table, spooling
from preproc.planning.inputs import LookedAt, bind_roles, first_roles, limit_rows, look_at_logs
from preproc.planning.matching import ColumnRoles
from preproc.planning.options import Paths, PrepareOptions, with_options_listed
from preproc.planning.plan import Plan
from preproc.vocabulary.saved import SavedVocabulary
from transcode.batch import SPLITS
from transcode.formats.options import FormatOptions
from transcode.formats.registry import DEFAULT_FORMAT, FORMATS
from transcode.output import sink_at
from transcode.output.sink import Sink

if TYPE_CHECKING:
    from preproc.features.plan import FeaturePlan


@with_options_listed
def plan(inputs: Paths, output: str | Path, **options: Unpack[PrepareOptions]) -> Plan:
    """Look at the inputs and check the settings as `prepare` does, but write nothing."""
    with planning(inputs, output, options) as planned:
        return planned


@contextmanager
def planning(
    inputs: Paths, output: str | Path, options: PrepareOptions, writes_rows: bool = True, sync: bool = True
) -> Iterator[Plan]:
    """Tables among the inputs are saved as files, which last as long as the context."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - PrepareOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    placing = {
        name: given.pop(name) for name in inspect.signature(resolve_placement).parameters if name in given
    }
    placement = resolve_placement(**placing)
    target = sink_at(output, placement.scratch, sync)
    format, format_options = given.pop("format", None), given.pop("format_options", FormatOptions())
    named = {split: logs for split in SPLITS if (logs := _listed(given.pop(split, ())))}
    saved = _open_saved(given.pop("vocabulary", None), given.pop("extend", None), target)
    chosen = given.pop("recipe", None)
    recipe = _recipe(chosen, given, saved)
    format = format or recipe.format or DEFAULT_FORMAT
    format_options.resolved(format)  # refuses what does not apply
    by_split = _inputs_by_split(_listed(inputs), named, "split" in given or isinstance(recipe.split, dict))
    check_engine(placement)

    target.require_outside(each for listed in by_split.values() for each in listed if not is_table(each))
    folder = target.folder or target.work
    own = target.work if target.scratch.parent == target.work else target.scratch
    with spooling(own.with_name(f"{own.name}-tables")) as spool:
        paths = {
            split: [spool.add(each) if is_table(each) else each for each in listed]
            for split, listed in by_split.items()
        }
        names = (saved and saved.layout.table.names) or ()
        splits_by_day = saved is None or saved.is_extended
        files = look_at_logs(paths, folder, recipe, names, splits_by_day, saved.layout if saved else None)
        recipe_name = str(chosen) if isinstance(chosen, str | Path) else "recipe"
        job, layout, features = _plan_job(files, recipe, recipe_name, saved, FORMATS[format].dense_type)
        placement = placement.for_job(sum(log.estimated_rows * log.width for log in job.logs))
        planned = Plan(
            job,
            recipe,
            layout,
            saved,
            target,
            format,
            format_options,
            placement,
            features,
            spool.digests,
            writes_rows,
        )
        yield _with_format_checked(planned) if writes_rows else planned


def _open_saved(
    vocabulary: str | Path | None, extend: str | Path | None, output: Sink
) -> SavedVocabulary | None:
    if extend is None:
        return None if vocabulary is None else SavedVocabulary.open(vocabulary)
    if vocabulary is not None:
        raise InputError(
            "--vocabulary keeps a vocabulary as it is, and --extend adds to it; give one of them"
        )
    if output.is_at(extend):
        raise InputError(f"--extend leaves {extend} as it is, so write to another folder")
    return SavedVocabulary.open(extend, is_extended=True)


def _inputs_by_split(
    unnamed: list[Any], named: dict[str, list[Any]], has_split_rule: bool
) -> Mapping[Any, list[Any]]:
    if named and (unnamed or has_split_rule):
        raise InputError(
            "--train, --test and --validation name the splits, so give no other input and no --split"
        )
    if not named and not unnamed:
        raise InputError("no input: name files, folders, globs or URLs")
    if named:
        return named
    return {None: unnamed}


def _with_format_checked(planned: Plan) -> Plan:
    schema = planned.schema(1)
    is_multi_hot = not all(slot.is_one_hot for slot in schema.slots)
    planned = replace(
        planned, format_options=planned.format_options.resolved(planned.format, is_multi_hot=is_multi_hot)
    )
    planned.writer(schema, {})  # refuses what the format cannot hold
    return planned


def _plan_job(
    files: Sequence[LookedAt],
    recipe: Recipe,
    recipe_name: str,
    saved: SavedVocabulary | None,
    dense_type: str,
) -> tuple[Job, ColumnRoles, FeaturePlan | None]:
    """The plan is None where the role flags say all, so that the engine can read the logs by itself."""
    rule, saved_roles, features = BadRowRule.of(recipe), saved.layout if saved else None, None
    needs_steps = recipe.needs_steps or (saved is not None and saved.manifest.transform is not None)
    layout = None if needs_steps else first_roles(files[0].table, recipe, saved_roles)
    if layout is not None and len(layout.columns.labels) <= 1:
        logs, limits = bind_roles(files, layout, recipe, saved_roles), recipe.token_limits(layout.names())
        dense = DenseRule(recipe.dense_log, recipe.dense_offset, recipe.dense_missing, dense_type)
        reader = RowReader(FusedPlan(bool(layout.columns.labels), len(layout.columns.numbers), dense), rule)
        count_good_rows = partial(count_rows, rule)
    else:
        from preproc.pipeline.derive import count_derived_rows
        from preproc.planning.binding import bind_features

        logs, layout, features = bind_features(files, recipe, recipe_name, saved)
        reader, limits, count_good_rows = (
            RowReader(NoValues(), rule),
            (),
            partial(count_derived_rows, features, rule),
        )
    if recipe.max_rows is not None:
        logs = limit_rows(logs, recipe.max_rows, count_good_rows)
    split_rule = choose_split_rule(logs, recipe, saved is not None and not saved.is_extended)
    return (
        Job(tuple(logs), reader, split_rule, limits, str(recipe.fit_on), recipe.max_bad_share),
        layout,
        features,
    )


def _listed(inputs: Any) -> list[Any]:
    """Paths as text, and tables as they are."""
    # A mapping would give its keys, and an open file its lines.
    is_list = (
        isinstance(inputs, Iterable) and not isinstance(inputs, str | Mapping) and not hasattr(inputs, "read")
    )
    listed = list(inputs) if is_list and not is_table(inputs) else [inputs]
    for each in listed:
        if not isinstance(each, str | os.PathLike) and not is_table(each):
            raise InputError(
                f"an input is a path, or a table of pandas, Polars, DuckDB or Arrow; not this {type(each).__name__}"
            )
    return [each if is_table(each) else os.fspath(each) for each in listed]


def _recipe(
    chosen: str | Path | Recipe | Mapping[str, Any] | None,
    settings: dict[str, Any],
    saved: SavedVocabulary | None,
) -> Recipe:
    base = saved.recipe if saved else Recipe()
    if isinstance(chosen, str | os.PathLike):
        recipe = Recipe.load(chosen, base)
    else:
        recipe = chosen if isinstance(chosen, Recipe) else base.updated(chosen or {})
    recipe = recipe.updated(settings)
    if saved:
        saved.require_agreement(recipe)
    return recipe
