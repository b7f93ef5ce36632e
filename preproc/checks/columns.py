"""Checks on a sample of each column, as its features would read it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import list_lengths, to_numpy
from clickprep_core.checks import Checks, Facts
from preproc.checks.results import has_tokens
from preproc.checks.sampled_job import AppliedStep, SampledJob
from preproc.features.feature import Feature
from preproc.features.row_splits import TimeSplit
from preproc.features.steps.base import Kind
from preproc.features.steps.conditions import Comparison
from preproc.features.steps.ids import Hash, Vocab
from preproc.features.steps.keyed import FOREVER
from preproc.features.steps.lists import First, Items, Split
from preproc.features.steps.numbers import Clip, Logarithm, LogSquared
from preproc.features.steps.reading import Token
from preproc.features.steps.time import YEAR_1973, Clock, Seconds, Time, time_text
from preproc.features.syntax import as_written
from preproc.guessing.joiners import may_be_prose
from preproc.guessing.leaks import TELLS_THE_LABEL, tells_label
from preproc.guessing.profile import ENOUGH_ROWS, Profile, find_other_spelling
from preproc.guessing.rules import clock_options
from preproc.guessing.times import clocks_of_numbers
from preproc.logs.header import Column
from preproc.logs.lists import holds_lists, is_bracketed
from preproc.logs.values import Findings
from preproc.lookup.keyed_rows import TIME
from preproc.pipeline.records import open_tables
from preproc.work.files import parquet_batches
from transcode.checks import merged_values
from transcode.manifest import vocabulary_name

COLUMN_CHECKS = Checks[SampledJob]()
_FEWEST_FRACTIONS = 11  # fewer may be half-star ratings, which make good tokens
_FEWEST_CLIPPED = 3  # distinct values; one or two beyond a bound are codes, and are clipped on purpose
_MANY_ROWS = 100
_SAMPLED_ITEMS = 4
_BATCH_TOKENS = 1 << 16
_SHOWN_CHARACTERS = 40


@COLUMN_CHECKS.add(
    "label-leak",
    "the feature {feature} reads this column, and so does the label {label}, which it would give away",
    "Take the feature out",
)
def _reads_the_label(job: SampledJob) -> Iterator[Facts]:
    """A feature reads a label's column in the same row."""
    labels = {column: label.name for label in job.plan.labels for column in label.columns}
    # A handful of rows with none held out only tries some steps, and no model is judged by it.
    is_try = job.sample.estimated_rows < ENOUGH_ROWS and job.recipe.split == "none"
    for feature in job.new_features:
        for column in (each for each in job.plan.with_keys(feature.row_inputs) if each in labels):
            yield {"place": column, "feature": feature.name, "label": labels[column], "is_excused": is_try}


@COLUMN_CHECKS.add(None, TELLS_THE_LABEL, "Leave it out, unless it is known when a row is scored")
def _tells_the_label(job: SampledJob) -> Iterator[Facts]:
    """One column that you named is enough to predict the label."""
    columns = dict.fromkeys(column for each in job.new_features if not each.past for column in each.columns)
    for column in (each for each in columns if each not in job.plan.label_columns):
        if job.recipe.is_for_own_log and tells_label(job.profiles[column]):
            yield {"place": column}


@COLUMN_CHECKS.add(
    "misread",
    "numbers such as {example} are read as tokens, so their size would mean nothing to a model",
    "Name it under --numerical. In a recipe, give it steps such as [standardize], or [number, vocab] for tokens",
)
def _numbers_as_tokens(job: SampledJob) -> Iterator[Facts]:
    """A column of tokens holds many different fractions."""
    for feature, column in _read_as_tokens(job):
        if column.holds_numbers and not (column.name.is_id or column.name.is_version):
            values = np.unique(column.present)
            fractions = values[values != np.trunc(values)]
            if len(fractions) >= max(_FEWEST_FRACTIONS, len(values) / 4):
                yield {"place": feature.columns[0], "example": fractions[len(fractions) // 2]}


@COLUMN_CHECKS.add(
    "misread",
    "values such as {example!r} look like lists, but each is read as one token; `{step}` would read them",
    "Give it that step in a recipe, or `exact` to keep it whole. With the role flags, leave it to the guesser",
)
def _lists_as_tokens(job: SampledJob) -> Iterator[Facts]:
    """A column of tokens holds lists. Words with spaces between them do not count."""
    for feature, column in _read_as_tokens(job):
        joiner = column.joiner
        if column.is_bracketed or (joiner and not may_be_prose(column.examples, joiner)):
            example = next(each for each in column.examples if (joiner or "") in each)[:_SHOWN_CHARACTERS]
            step = f"split: {json.dumps(joiner)}" if joiner else "list"
            yield {"place": feature.columns[0], "example": example, "step": step}


@COLUMN_CHECKS.add(
    "misread",
    "the separator {separator} never occurs{instead}, so each whole value would be one item",
    "Give `split` the separator that the logs have",
)
def _absent_separator(job: SampledJob) -> Iterator[Facts]:
    """The separator of `split` occurs in no sampled value."""
    for feature in job.plan.features:
        step, column = feature.steps[0], job.profiles[feature.columns[0]]
        if not isinstance(step, Split) or holds_lists(column.type) or any(map(is_bracketed, column.examples)):
            continue
        if not column.examples or pc.any(pc.match_substring(column.tokens, step.separator)).as_py():
            continue
        instead = f", but {json.dumps(column.joiner)} does" if column.joiner else ""
        is_excused = not instead and (column.counts.sum() < _MANY_ROWS or job.pipeline.saved)
        facts = {"separator": json.dumps(step.separator), "instead": instead, "is_excused": is_excused}
        yield {"place": feature.columns[0], **facts}


@COLUMN_CHECKS.add(
    "misread",
    "its lists are joined by {separator}, so `list` would take each whole value for one item",
    "Use `split` with that separator in its place",
)
def _list_of_joined_text(job: SampledJob) -> Iterator[Facts]:
    """The step `list`, which reads arrays and brackets, is given text that a separator joins."""
    for feature in job.plan.categorical:
        column = job.profiles[feature.columns[0]]
        if feature.steps[0] == Items() and column.joiner and not any(map(is_bracketed, column.examples)):
            yield {"place": feature.columns[0], "separator": json.dumps(column.joiner)}


@COLUMN_CHECKS.add(
    "misread",
    "some of the logs write {one!r} and others {other!r}, and each spelling would be a token of its own",
    "Write them alike. Or in a recipe, start the feature with `lower` for letter case, or `number` for zeros",
)
def _two_spellings(job: SampledJob) -> Iterator[Facts]:
    """Two files, or two ends of one file, spell a token with different letter case or leading zeros."""
    for feature in job.new_features:
        if feature.is_exact or Token() not in feature.parts[:2] or not _gives_tokens_ids(feature):
            continue
        if pair := find_other_spelling(*_tokens(job, feature)):
            one, other = (each[:_SHOWN_CHARACTERS] for each in pair)
            yield {"place": feature.columns[0], "one": one, "other": other}


@COLUMN_CHECKS.add(
    "misread",
    "times such as {example} would be read as Unix {unit}, {doubt}",
    "Give the time a `format` or a `unit`. Save a spreadsheet's day numbers as ISO 8601 text",
)
def _doubtful_unit(job: SampledJob) -> Iterator[Facts]:
    """Numbers that are read as times lie before 1973, or are dates such as 2026030109."""
    for name, clock in job.clocks:
        column = job.profiles[name]
        if clock.format or column.is_timestamp or not column.holds_numbers:
            continue
        examples = pa.array(column.examples)
        seconds, likely = clock.read(examples, Findings()), next(iter(clocks_of_numbers(examples)), None)
        is_early = bool((np.abs(seconds) < YEAR_1973).all())
        looks_like_dates = likely and likely.format and np.isfinite(seconds).all()
        is_doubtful = (is_early and likely) if clock.unit else (is_early or looks_like_dates)
        if not is_doubtful:
            continue
        facts = {"place": name, "example": column.examples[0], "unit": clock.unit or "seconds"}
        if likely:
            yield {**facts, "doubt": f"though they fit {as_written(clock_options(likely) or {'unit': 's'})}"}
        else:
            yield {**facts, "doubt": "before 1973", "is_excused": _needs_no_epoch(job, name)}


def _needs_no_epoch(job: SampledJob, column: Column) -> bool:
    """Seconds from any start will do for a past. A span beyond all sampled times suggests a larger unit."""
    plan, split = job.plan, job.plan.split
    compared = (condition for condition in plan.conditions if isinstance(condition, Comparison))
    is_dated = (
        any(isinstance(each.steps[0], Time) and each.columns == (column,) for each in plan.features)
        or any(each.bound.clock and each.column == column for each in compared)
        or (isinstance(split, TimeSplit) and split.column == column and split.clock and not split.shares)
    )
    extent = np.ptp(job.profiles[column].present) * 1e6  # in microseconds, as the spans are
    spans = [span for each in plan.features if each.past for span in (each.past.within, each.past.delay)]
    is_too_short = any(extent < span < FOREVER for span in spans) and len(job.sample) >= _MANY_ROWS
    return not is_dated and not is_too_short


@COLUMN_CHECKS.add(
    "misread",
    "its times would be read as up to {latest}, while those of the rows are of our days",
    "Give it a `format` or a `unit`. Save a spreadsheet's day numbers as ISO 8601 text",
)
def _other_era(job: SampledJob) -> Iterator[Facts]:
    """The times of `as_of` or `age` end before 1973, as a spreadsheet's day numbers do, but the rows are later."""
    if job.times is None or not (job.times >= YEAR_1973).any():
        return
    tables = open_tables(job.pipeline.tables)
    latest: dict[Column, float] = {
        f"{join.name}: as_of": to_numpy(tables[join.name].columns[TIME]).max() / 1e6
        for join in job.plan.joins
        if join.is_as_of
    }
    for feature in job.plan.features:
        if isinstance(step := feature.steps[0], Seconds) and not feature.columns[1:]:
            latest[feature.columns[0]] = np.fmax.reduce(job.profiles[feature.columns[0]].read(step.apply))
    for place, seconds in latest.items():
        if 0 < seconds < YEAR_1973:
            yield {"place": place, "latest": time_text(round(seconds * 1e6))}


@COLUMN_CHECKS.add(
    "misread",
    "dates such as {example} would be ordered as numbers, though they fit `{format}`",
    "Give the split that `format`",
)
def _dates_in_order_of_numbers(job: SampledJob) -> Iterator[Facts]:
    """A split by shares of time would order dates such as 25032026 as numbers."""
    rule = job.plan.split
    if isinstance(rule, TimeSplit) and rule.clock == Clock() and rule.column is not None:
        column = job.profiles[rule.column]
        format = column.clocks[0].format if column.holds_numbers and column.clocks else None
        if format and not format.lower().startswith("%y"):
            yield {"place": rule.column, "example": column.examples[0], "format": f'format: "{format}"'}


@COLUMN_CHECKS.add(
    "dense-lost",
    "most of its values are {what}, which Criteo's ln(max(x + offset, 1)) would merge",
    "Pass --no-dense-log to store all dense values as they are, or raise --dense-offset",
    stops_criteo=True,
)
def _not_counts(job: SampledJob) -> Iterator[Facts]:
    """Under Criteo's rules, most of a dense column is fractions, or too low for the log."""
    if not _takes_criteo_log(job):
        return
    for feature, applied in job.number_steps.items():
        for step, values, _ in applied:
            if isinstance(step, Logarithm) and len(values) >= ENOUGH_ROWS:
                marks = {"fractions": values != np.trunc(values), "too low": values + step.offset < 1}
                for what in (what for what, is_so in marks.items() if is_so.mean() > 0.5):
                    yield {"place": feature.columns[0], "what": what}


@COLUMN_CHECKS.add(
    "dense-lost",
    "`{step}` would clip {share:.0%} of the sampled values",
    "Widen the bounds, raise the log's offset, or use `standardize` alone",
)
def _mostly_clipped(job: SampledJob) -> Iterator[Facts]:
    """`clip` or a log would clip most of a column's values."""
    for feature, applied in _chosen_number_steps(job).items():
        for step, before, after in applied:
            if isinstance(step, Clip | Logarithm) and len(before) >= ENOUGH_ROWS:
                is_clipped = before + step.offset < 1 if isinstance(step, Logarithm) else before != after
                distinct = len(np.unique(before[is_clipped]))
                share = is_clipped.mean()
                if isinstance(step, Logarithm):  # `clip` is meant to cut a long tail of distinct values
                    share = max(share, distinct / len(np.unique(before)))
                if share > 0.5 and distinct >= _FEWEST_CLIPPED:
                    yield {"place": feature.columns[0], "step": step.name, "share": share}


@COLUMN_CHECKS.add(
    "dense-lost",
    "its values look like logarithms already, and the log would be taken of them again",
    "Take the log out of its steps, or drop the --dense-* flags",
)
def _logged_twice(job: SampledJob) -> Iterator[Facts]:
    """The log would be taken again of logarithms of whole numbers, or of a column named like `log_price`."""
    for feature, applied in _chosen_number_steps(job).items():
        takes_log = any(isinstance(each.step, Logarithm | LogSquared) for each in applied)
        if takes_log and job.profiles[feature.columns[0]].holds_logarithms:
            yield {"place": feature.columns[0]}


@COLUMN_CHECKS.add(
    "dense-lost",
    "the format stores {type}, which would turn its {distinct:,} sampled values into {stored}",
    "Standardize it, without outliers (see `clip` and `missing`), or choose a --format with float32, such as parquet",
)
def _rounded_together(job: SampledJob) -> Iterator[Facts]:
    """Rounding to the format's float16 or float32 would merge most of a column's values, and leave fewer than 128."""
    for feature, applied in _chosen_number_steps(job).items():
        is_dense = feature.kind == Kind.NUMBER and len(applied) == len(feature.steps)
        if is_dense and (merged := merged_values(applied[-1].after, job.pipeline.dense_type)):
            yield {"place": feature.columns[0], "type": job.pipeline.dense_type, **merged}


@COLUMN_CHECKS.add(
    "tokens-lost",
    "no sampled token, such as {example!r}, is in its vocabulary in {dataset}",
    "Check that the columns, and the spelling of their tokens, are those of that dataset's logs",
)
def _unknown_tokens(job: SampledJob) -> Iterator[Facts]:
    """No token of new logs is known, or a column's are known only in another column or letter case."""
    if (saved := job.pipeline.saved) is None:
        return
    plan, files, lost = job.plan, dict[Feature, Path](), dict[Feature, pa.Array]()
    for feature in (each for each in plan.categorical if each.vocabulary and _gives_tokens_ids(each)):
        name = vocabulary_name(plan.slot_of(plan.vocabulary_of(feature)))
        if not has_tokens(saved.vocabularies[name]):
            continue
        if len(tokens := _tokens(job, feature)[0].drop_null()) >= ENOUGH_ROWS:
            files[feature], tokens = saved.folder / name, tokens.unique()
            if not _has_any(files[feature], tokens):
                lost[feature] = tokens
    # A new day may well bring nothing but new items, though hardly in two columns.
    fewest_columns = 2 if saved.is_extended else 1
    is_all_lost = len(lost) == len(files) and len({feature.columns for feature in lost}) >= fewest_columns
    for feature, tokens in lost.items():
        is_in_other_case = _has_any(files[feature], tokens, folds_case=True)
        is_fault = is_all_lost or is_in_other_case or any(_has_any(files[other], tokens) for other in lost)
        if is_fault or not saved.is_extended:
            facts = {"example": tokens[0].as_py()[:_SHOWN_CHARACTERS], "dataset": saved.location}
            yield {"place": plan.shown_name(feature), "is_excused": not is_fault, **facts}


def _read_as_tokens(job: SampledJob) -> Iterator[tuple[Feature, Profile]]:
    """`exact` says that the user means the text as it is."""
    for feature in job.new_features:
        if feature.steps[0] == Token() and feature.kind == Kind.ID and not feature.is_exact:
            yield feature, job.profiles[feature.columns[0]]


def _tokens(job: SampledJob, feature: Feature) -> tuple[pa.Array, NDArray[np.intp]]:
    """Give the tokens that reach `vocab` or `hash`, and the file of each. Of a list, a few items are enough."""
    steps = tuple(itertools.takewhile(lambda step: not isinstance(step, Vocab | Hash), feature.steps))
    is_listed = feature.kind == Kind.ID_LIST
    steps += (First(_SAMPLED_ITEMS),) * is_listed
    values, logs = job.ready_values(replace(feature, steps=steps)), job.sample.log_indexes
    return (values.flatten(), np.repeat(logs, list_lengths(values))) if is_listed else (values, logs)


def _gives_tokens_ids(feature: Feature) -> bool:
    """Tell whether `vocab` or `hash` is reached with no step before it that waits."""
    return any(isinstance(step, Vocab | Hash) for step in feature.steps[: feature.ready_steps + 1])


def _has_any(vocabulary: Path, tokens: pa.Array, folds_case: bool = False) -> bool:
    """Frequent tokens come first, so as a rule only the first batch is read."""
    spell = pc.utf8_lower if folds_case else lambda own: own
    wanted, batches = spell(tokens), parquet_batches(vocabulary, ["token"], _BATCH_TOKENS)
    return any(pc.any(pc.is_in(spell(batch["token"]), wanted)).as_py() for batch in batches)


def _takes_criteo_log(job: SampledJob) -> bool:
    return not job.recipe.is_for_own_log and job.recipe.features is None


def _chosen_number_steps(job: SampledJob) -> dict[Feature, list[AppliedStep]]:
    """Criteo's log is not the user's choice, and has a check of its own."""
    return {} if _takes_criteo_log(job) else job.number_steps
