"""Making a Plan from a caller's inputs and options, and refusing what cannot work."""

from __future__ import annotations

import inspect
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from typing_extensions import Unpack

from clickprep_core.checks import Checks, Gate, allowed_checks
from clickprep_core.errors import InputError
from clickprep_core.location import Location
from preproc.checks.columns import COLUMN_CHECKS
from preproc.checks.files import FILE_CHECKS
from preproc.checks.rows import NAME_CHECKS, SAMPLED_ROW_CHECKS
from preproc.checks.sampled_job import SampledJob
from preproc.engines.contract import check_engine
from preproc.engines.placement import Placement, resolve_placement
from preproc.features.compiler import with_limits
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.guessing.sample import RowSample, sample_rows, usual_limit
from preproc.logs.header import Header
from preproc.logs.log import Log
from preproc.logs.readers.base import LogFile
from preproc.logs.readers.parquet.file import LARGE_FOOTER_BYTES
from preproc.logs.source import LogSource
from preproc.logs.splits import choose_split_rule
from preproc.logs.tables import SavedTables, listed_inputs, listed_tables
from preproc.pipeline.derive import count_good_rows
from preproc.pipeline.records import Pipeline
from preproc.planning.features import plan_features
from preproc.planning.guess_recipe import offering_a_recipe
from preproc.planning.inputs import NO_INPUT, limit_rows, open_logs
from preproc.planning.options import Paths, PrepareOptions, with_options_listed
from preproc.planning.plan import Plan, early_schema
from preproc.planning.start_from import find_start_files, read_start_files, without_secrets
from preproc.planning.tables import find_tables, read_tables, with_places_recorded
from preproc.vocabulary.saved import SavedTransform
from transcode.batch import SPLITS
from transcode.checks import OUTPUT_CHECKS, absent_features
from transcode.formats.options import FormatOptions
from transcode.formats.registry import DEFAULT_FORMAT, FORMATS, ROOMY_FORMAT
from transcode.output import sink_at
from transcode.output.sink import Sink

_SCRIPT_VARIABLE = "CLICKPREP_NVIDIA_SCRIPT"  # prepare_dataset.sh sets it
_SAMPLED_CRITEO_ROWS = 3000  # nothing is guessed from them

_Inputs = Mapping[Any, list[Any]]  # locations and tables, by split or under None
_ChosenRecipe = str | Path | Recipe | Mapping[str, Any] | None


@with_options_listed
def plan(inputs: Paths, output: str | Path, **options: Unpack[PrepareOptions]) -> Plan:
    """Look at the inputs and check the settings as `prepare` does, but write nothing."""
    with planning(inputs, output, options, will_run=False) as planned:
        return planned


@contextmanager
def planning(
    inputs: Paths,
    output: str | Path,
    options: PrepareOptions,
    *,
    will_run: bool = True,
    writes_rows: bool = True,
    sync: bool = True,
) -> Iterator[Plan]:
    """Frames among the inputs, and the side tables, are saved as files, which last as long as the context."""
    for name in options.keys() - PrepareOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    placing = inspect.signature(resolve_placement).parameters
    placement = resolve_placement(**{name: given.pop(name) for name in placing if name in given})
    sink = sink_at(output, placement.scratch, sync, is_for_cluster=placement.kind.has_remote_workers)

    # Take the other options out of `given`, which leaves the recipe's settings.
    format, format_options = given.pop("format", None), given.pop("format_options", FormatOptions())
    named = {split: logs for split in SPLITS if (logs := listed_inputs(given.pop(split, ())))}
    saved = _open_saved(given.pop("vocabulary", None), given.pop("extend", None), sink)
    chosen, table_inputs = given.pop("recipe", None), listed_tables(given.pop("tables", {}))
    recipe = _recipe(chosen, given, saved)
    if named and saved and "split" not in given and recipe.split == saved.recipe.split:
        recipe = recipe.updated({"split": None})  # it was only inherited
    if format and not writes_rows:  # a fitted transform hands its recipe's format on
        recipe = recipe.updated({"format": format})
    format = str(format).lower() if format else recipe.format
    if saved:
        format, format_options = saved.format_and_options(format, format_options)
    if format:
        format_options.resolved(format)  # refuses what does not apply
    states_split = "split" in given or isinstance(recipe.split, dict)
    by_split = _inputs_by_split(listed_inputs(inputs), named, states_split)
    check_engine(placement)
    _require_other_folder(by_split, sink)

    with ExitStack() as stack:
        # Find and open the files.
        copies = SavedTables(cache(partial(_folder_for_copies, sink if will_run else None, stack)))
        locations = {split: copies.locations_of(own) for split, own in by_split.items()}
        table_places = {name: copies.locations_of(own) for name, own in table_inputs.items()}
        inputs_in_all = [each for own in locations.values() for each in own]
        tables = find_tables(recipe, table_places, inputs_in_all, saved)
        starts = find_start_files(recipe, inputs_in_all, saved)
        table_sources = [file.log.source for own in tables.values() for file in own.files]
        table_sources += [own.file.log.source for own in starts.values()]
        opened = open_logs(locations, recipe, saved, table_sources)
        log_sources = [file.log.source for file in opened.files]
        sink.require_apart(source.location for source in (*table_sources, *log_sources))
        recipe = without_secrets(with_places_recorded(recipe, tables))
        recipe = _with_split_by_time(recipe, opened.files, saved)
        if saved is None and not _follows_criteo(opened.files[0].header, recipe):
            recipe = recipe.for_own_log()
        gate = Gate(allowed_checks(recipe.allow), is_criteo=not recipe.is_for_own_log)
        gate.passed += saved.findings_on_steps if saved else []
        gate.require(FILE_CHECKS, opened)

        # Plan the features, and take a sample for the checks. It also shows the size of a small log.
        headers = {name: own.opened for name, own in tables.items()}
        with offering_a_recipe(locations, recipe):
            features, header, logs, notes = plan_features(
                opened.files, recipe, _name_of(chosen), saved, headers
            )
        placement = _with_footers(placement, logs)
        sample = _sample(logs, recipe, placement.workers)
        if recipe.is_for_own_log and recipe.stated.get("frequency_limit") is None:
            limit = usual_limit(min(sample.estimated_rows, recipe.max_rows or math.inf))
            recipe = recipe.updated({"frequency_limit": limit})
            features = with_limits(features, recipe)
            notes.append(f"frequency limit: {limit}, for logs of this size")

        # Put the pipeline together. The checks on the sample see all the logs, even in a trial.
        format = format or _usual_format(features, recipe)
        dense_type = FORMATS[format].dense_type if writes_rows else "float32"
        joined = read_tables(features, tables, copies.folder, placement.memory_limit // 3)
        started = read_start_files(features, starts, copies.folder, placement.memory_limit // 3)
        source = _source(logs, recipe, saved)
        pipeline = Pipeline(features, source, saved, dense_type, writes_rows, joined, started)
        job = SampledJob.of(pipeline, recipe, sample)
        if recipe.max_rows is not None:
            logs = limit_rows(logs, recipe.max_rows, partial(count_good_rows, pipeline))
        placement, logs = _fitted_to(placement, logs)
        pipeline = replace(pipeline, source=_source(logs, recipe, saved))
        planned = Plan(
            pipeline, recipe, header, sink, format, format_options, placement, copies.digests, notes, gate
        )
        if writes_rows:  # a writer completes the options, and refuses what the format cannot hold
            planned = replace(planned, format_options=planned.writer(planned.schema, {}).options)
        with ThreadPoolExecutor(1) as thread:  # Arrow keeps what a thread has freed until that thread ends
            thread.submit(_check_before_work, planned, job).result()
        del job, sample  # or they would stay in memory for the whole run
        pa.default_memory_pool().release_unused()
        yield planned


def _with_footers(placement: Placement, logs: Sequence[Log]) -> Placement:
    largest = max(logs, key=lambda log: log.reader.footer_bytes)
    if largest.reader.footer_bytes > LARGE_FOOTER_BYTES:
        placement = placement.with_footers(largest.source.name, largest.reader.footer_bytes)
        check_engine(placement)
    return placement


def _fitted_to(placement: Placement, logs: list[Log]) -> tuple[Placement, list[Log]]:
    """Choose threads or processes, and share out their memory."""
    placement = placement.for_job(sum(log.estimated_rows * log.width for log in logs))
    if not any(log.source.form == "parquet" for log in logs):
        return placement, logs
    placement, budget = placement.with_read_budget()
    return placement, [replace(log, read_budget=budget) for log in logs]


def _require_other_folder(inputs: _Inputs, output: Sink) -> None:
    """An output among several inputs is only passed over, as a shell's glob takes it in on a rerun."""
    first, *others = (each for own in inputs.values() for each in own)
    if not others and isinstance(first, Location) and first.identity == output.location.identity:
        raise InputError(f"{first} is both input and output; write to a folder inside or beside it")


def _folder_for_copies(output: Sink | None, stack: ExitStack) -> Path:
    """Make a folder that lasts as long as `stack`: a temporary one if there is no output."""
    if output:
        return stack.enter_context(output.holding_copies())
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clickprep-")))


def _with_split_by_time(recipe: Recipe, files: Sequence[LogFile], saved: SavedTransform | None) -> Recipe:
    """Split by time a single day that extends a dataset with a past, as its rows may be in another order."""
    first, last = files[0].log, files[-1].log
    is_unsplit = recipe.split is None and first.split is None and first.day == last.day
    time = saved.plan.time if saved and saved.is_extended and saved.plan.with_past else None
    return recipe.updated({"split": {"by": time.column}}) if time and is_unsplit else recipe


def _follows_criteo(header: Header, recipe: Recipe) -> bool:
    """Tell whether NVIDIA's rules hold: for Criteo's columns, a benchmark's recipe, or NVIDIA's script."""
    is_from_script = _SCRIPT_VARIABLE in os.environ and recipe.features is None
    return header.is_criteo or (recipe.built_in is not None and not recipe.tables) or is_from_script


def _sample(logs: Sequence[Log], recipe: Recipe, workers: int) -> RowSample:
    if recipe.is_for_own_log:
        return sample_rows(logs, workers=workers)
    return sample_rows(logs, _SAMPLED_CRITEO_ROWS, scanned_bytes=0, workers=workers)


def _usual_format(features: FeaturePlan, recipe: Recipe) -> str:
    """A user's own log gets Parquet where NVIDIA's trainer could not load it, or lists were guessed."""
    schema = early_schema(features)
    has_guessed_lists = recipe.features is None and not schema.is_one_hot
    is_unfit = has_guessed_lists or absent_features(FORMATS[DEFAULT_FORMAT], schema)
    return ROOMY_FORMAT if recipe.is_for_own_log and is_unfit else DEFAULT_FORMAT


def _source(logs: Sequence[Log], recipe: Recipe, saved: SavedTransform | None) -> LogSource:
    split_rule = choose_split_rule(logs, recipe.split, saved is not None and not saved.is_extended)
    return LogSource(tuple(logs), split_rule, recipe.fit_on, recipe.max_bad_share)


def _check_before_work(planned: Plan, job: SampledJob) -> None:
    planned.gate.require(NAME_CHECKS, job.pipeline)
    if len(job.sample):
        planned.gate.require(Checks([*COLUMN_CHECKS, *SAMPLED_ROW_CHECKS]), job)
    if planned.pipeline.writes_rows:
        planned.gate.require(OUTPUT_CHECKS, planned.estimated_output())


def _open_saved(
    vocabulary: str | Path | None, extend: str | Path | None, output: Sink
) -> SavedTransform | None:
    if extend is None:
        return None if vocabulary is None else SavedTransform.open(vocabulary)
    if vocabulary is not None:
        raise InputError(
            "--vocabulary keeps a vocabulary as it is, and --extend adds to it; give one of them"
        )
    if (location := Location.of(extend)).identity == output.location.identity:
        raise InputError(f"--extend leaves {location} as it is, so write to another folder")
    return SavedTransform.open(extend, is_extended=True)


def _inputs_by_split(unnamed: list[Any], named: _Inputs, states_split: bool) -> _Inputs:
    if named and (unnamed or states_split):
        raise InputError(
            "--train, --test and --validation name the splits, so give no other input and no --split"
        )
    if not named and not unnamed:
        raise InputError(NO_INPUT)
    return named or {None: unnamed}


def _name_of(chosen: _ChosenRecipe) -> str | None:
    """Name the recipe for messages."""
    if chosen is None:
        return None
    return str(chosen) if isinstance(chosen, str | Path) else "recipe"


def _recipe(chosen: _ChosenRecipe, settings: dict[str, Any], saved: SavedTransform | None) -> Recipe:
    base = saved.recipe if saved else Recipe()
    recipe = Recipe.load(chosen, base) if isinstance(chosen, str | Path) else base.updated(chosen or {})
    recipe = recipe.updated(settings)
    return saved.agreed(recipe) if saved else recipe
