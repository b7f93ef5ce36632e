"""Checks on which rows go to which split: on the sample where that can show it, and else once they are counted."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.checks import Checks, Facts
from preproc.checks.sampled_job import SampledJob
from preproc.features.row_splits import GroupSplit, TimeSplit
from preproc.guessing.times import has_date
from preproc.logs.discovery.order import SPLIT_FLAGS, split_names
from preproc.logs.values import Numbers
from preproc.pipeline.records import Pipeline
from preproc.work.stages import ShardResult
from transcode.batch import SPLITS

TERABYTE_DAY_ROWS = (
    195841983, 199563535, 196792019, 181115208, 152115810, 172548507, 204846845, 200801003,
    193772492, 198424372, 185778055, 153588700, 169003364, 194216520, 194081279, 187154596,
    177984934, 163382602, 142061091, 156534237, 193627464, 192215183, 189747893, 178274637,
)  # fmt: skip

_FEWEST_HELD_OUT = 16  # sampled rows; of fewer, chance alone may make nearly all older than train
_OLDER_SHARE = 0.9
_FEW_STRETCHES = 3  # steps back in time; so few mean sorted parts that were joined in the wrong order
_SURELY_EXPECTED_ROWS = 10  # chance leaves a split that should have so many empty once in 22,000 times
_ESTIMATE_MARGIN = 1.1  # the rows of a file are only estimated before the run

NAME_CHECKS = Checks[Pipeline]()
SAMPLED_ROW_CHECKS = Checks[SampledJob]()


@NAME_CHECKS.add(
    "split-names",
    "is named as {split}, but its rows would end in train",
    f"Say which files are what with {SPLIT_FLAGS}. Their names count only without `split`, and if one is named train",
    stops_criteo=True,
)
def _held_out_files_in_train(pipeline: Pipeline) -> Iterator[Facts]:
    """A file that is named as test or validation would end in train."""
    logs, by_row = pipeline.source.logs, pipeline.features.split
    rows = [max(log.estimated_rows, 1) for log in logs]
    train = pipeline.source.split_rule.sizes(rows)["train"]
    is_cut_by_file = _has_named_splits(pipeline) or logs[0].day is not None
    names = split_names([log.source.name for log in logs])
    if "train" not in names:  # then a folder such as variant=test is no split
        names = split_names([re.sub(r"[^/]*=[^/]*/", "", log.source.name) for log in logs])
    for log, name, first_row in zip(logs, names, itertools.accumulate(rows, initial=0), strict=False):
        if by_row:
            is_in_train = not by_row.shares or by_row.shares[0] > 0
        else:
            is_in_train = first_row < train * (1 if is_cut_by_file else _ESTIMATE_MARGIN)
        if name not in (None, "train") and is_in_train:
            yield {"place": log.source.name, "split": name}


@SAMPLED_ROW_CHECKS.add(
    "future-in-train",
    "by the order of the rows, {split} would be older than train, as in a log that was saved newest first",
    "Split by time: `split: {by: COLUMN}` in a recipe, or --split '{by: COLUMN}'",
)
def _test_before_train(job: SampledJob) -> Iterator[Facts]:
    """No split is stated, and test or validation lies before train in a time that is read."""
    if job.recipe.split is not None or _has_named_splits(job.pipeline):
        return
    for column, clock in job.clocks:
        times = job.profiles[column].read(clock.read_order)
        known = ~np.isnan(times)
        if has_date(clock) and (split := _older_than_train(times[known], job.splits[known])):
            yield {"place": column, "split": split}


def _older_than_train(times: Numbers, splits: NDArray[np.intp]) -> str | None:
    """In a log that is in no order of time, such as one sorted by user, test is as old as train, and passes."""
    train, steps = times[splits == 0], np.diff(times)
    if len(train) in (0, len(times)):
        return None
    if (steps <= 0).all() and np.count_nonzero(steps) >= _FEWEST_HELD_OUT // 2:
        return "test"
    held_out = times[splits > 0]
    if len(held_out) >= _FEWEST_HELD_OUT and np.mean(held_out < np.median(train)) >= _OLDER_SHARE:
        return "test"
    is_in_stretches = np.count_nonzero(steps < 0) <= _FEW_STRETCHES
    for at, split in enumerate(SPLITS[1:], 1):
        own = times[splits == at]
        if is_in_stretches and len(own) >= _FEWEST_HELD_OUT and own.max() < np.quantile(train, _OLDER_SHARE):
            return split
    return None


@SAMPLED_ROW_CHECKS.add(
    "future-in-train",
    "the rows are split {rule}, so the past of a train row could hold rows of test",
    "Split by time, as with `split: {by: COLUMN}` in a recipe, or by a group that is every past's key",
    stops_criteo=True,
)
def _past_across_splits(job: SampledJob) -> Iterator[Facts]:
    """A feature has a past, and the split is not by time, by days, or by groups of the past's key."""
    plan, by_row, asked = job.plan, job.plan.split, _asked_shares(job.pipeline)
    if not plan.with_past or job.times is None or sum(map(bool, asked.values())) < 2 or not asked["train"]:
        return
    if isinstance(by_row, TimeSplit) and by_row.column is not None:
        is_safe = _goes_by_time(job.profiles[by_row.column].read(by_row.keys_of), job.times)
    elif _has_named_splits(job.pipeline):
        is_safe = _goes_by_time(job.splits > 0, job.times)
    else:
        is_safe = _is_split_by_days(job.pipeline)
    for feature in plan.with_past:
        is_in_one_group = isinstance(by_row, GroupSplit) and feature.past and by_row.column in feature.past.by
        if not is_safe and not is_in_one_group:
            yield {"place": feature.name, "rule": job.pipeline.split_description}


@SAMPLED_ROW_CHECKS.add(
    "future-in-train",
    "some rows of the last day are older than rows of train, whose past therefore holds them",
    "If they are many, split by time, as with `split: {by: COLUMN}` in a recipe",
)
def _late_rows(job: SampledJob) -> Iterator[Facts]:
    """A feature has a past, and the last day has rows that came late. This only warns."""
    plan, is_by_days = job.plan, _is_split_by_days(job.pipeline)
    if not (plan.with_past and plan.time and is_by_days) or job.times is None:
        return
    if not _goes_by_time(job.splits > 0, job.times):
        yield {"place": plan.time.column, "is_excused": True}


def _has_named_splits(pipeline: Pipeline) -> bool:
    return pipeline.source.logs[0].split is not None


def _is_split_by_days(pipeline: Pipeline) -> bool:
    """Tell whether the last day is held out, and the earlier ones are train."""
    has_runs = len(pipeline.source.split_rule.runs) > 1
    return has_runs and not pipeline.features.split and not _has_named_splits(pipeline)


def _goes_by_time(keys: NDArray[Any], times: Numbers) -> bool:
    """Whether no row with a higher key is older. Rows that lack either are bad, which the run reports."""
    known = ~np.isnan(keys + times)
    return bool((np.diff(times[known][np.lexsort((times[known], keys[known]))]) >= 0).all())


@SAMPLED_ROW_CHECKS.add(
    "empty-split",
    "no sampled row would be in it, as it is split {rule}",
    "Give bounds that lie within the column's values, or `shares` in their place",
)
def _nothing_before_the_bounds(job: SampledJob) -> Iterator[Facts]:
    """No sampled row lies before the bounds of a split by time."""
    rule = job.plan.split
    if (
        not isinstance(rule, TimeSplit)
        or rule.shares
        or rule.column is None
        or not job.pipeline.counts_tokens
    ):
        return
    keys = job.profiles[rule.column].read(rule.keys_of)
    if job.sample.is_spread and (keys >= rule.starts[0][1]).all():
        yield {"place": "train", "rule": rule.description}


@dataclass(frozen=True)
class CountedRows:
    pipeline: Pipeline
    shards: Sequence[ShardResult]
    rows: Mapping[str, int]  # by split


COUNTED_ROW_CHECKS = Checks[CountedRows]()


@COUNTED_ROW_CHECKS.add(
    "empty-split",
    "has none of the {rows:,} rows, which are split {rule}",
    "Choose another `split`, or for groups another --seed. A share may be 0, even train's with --fit-on all",
)
def _empty_splits(counted: CountedRows) -> Iterator[Facts]:
    """A split that was asked for has no rows, and a small log cannot explain that."""
    pipeline, total = counted.pipeline, sum(counted.rows.values())
    is_trial = pipeline.source.logs[0].max_rows is not None
    if is_trial or not pipeline.counts_tokens:  # logs that are only encoded may well lie in one split
        return
    asked = _asked_shares(pipeline)
    if pipeline.source.fit_on == "train" and not asked["train"]:
        asked["train"] = Fraction(1)
    for split, share in asked.items():
        if share and not counted.rows[split]:
            is_excused = share < 1 and share * total < _SURELY_EXPECTED_ROWS
            yield {
                "place": split,
                "rows": total,
                "rule": pipeline.split_description,
                "is_excused": is_excused,
            }


@COUNTED_ROW_CHECKS.add(
    "cut-file",
    "has {rows:,} rows, but that day of Criteo Terabyte has {published:,}",
    "Check that the download is complete",
    stops_criteo=True,
)
def _other_than_published(counted: CountedRows) -> Iterator[Facts]:
    """Some of 24 days have the published row counts of Criteo Terabyte, but one does not."""
    source = counted.pipeline.source
    good, bad = (source.per_log(counted.shards, figure) for figure in ("rows", "bad_rows"))
    return terabyte_differences(source.per_day(np.add(good, bad).tolist()))


def terabyte_differences(day_rows: Mapping[str | None, int]) -> Iterator[Facts]:
    """If no day has its published size, the logs are not Criteo Terabyte."""
    if len(day_rows) != len(TERABYTE_DAY_ROWS):
        return
    days = zip(day_rows.items(), TERABYTE_DAY_ROWS, strict=True)
    differences = [
        {"place": day, "rows": rows, "published": full} for (day, rows), full in days if rows != full
    ]
    if len(differences) < len(day_rows):
        yield from differences


def _asked_shares(pipeline: Pipeline) -> dict[str, Fraction]:
    """Give the share that each split was asked to have. One that goes by files or by bounds has a whole one."""
    by_row, by_order = pipeline.features.split, pipeline.source.split_rule
    if by_row and not by_row.shares:
        return dict.fromkeys(["train", *dict(by_row.starts)], Fraction(1))
    runs = [by_row.shares or ()] if by_row else [shares for count, shares in by_order.runs if count]
    return dict(zip(SPLITS, map(max, zip(*runs, strict=True)), strict=True))
