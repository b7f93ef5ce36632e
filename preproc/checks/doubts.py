"""Looking at a sample of the logs for what a dataset no longer shows, such as tokens that a limit dropped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from clickprep_core.text.dialect import MISSING_WORDS
from preproc.checks import signs
from preproc.checks.columns import Column, Columns
from preproc.checks.sample import sample_columns
from preproc.planning.plan import Plan
from transcode.manifest import Manifest

_BATCH_TOKENS = 1000
_MOST_CHARACTERS = 40  # of an example

Doubt = dict[str, Any]  # its `kind`, and the evidence


def with_doubts(manifest: Manifest, planned: Plan, staging: Path) -> Manifest:
    """Add a `doubt` to the statistics of each feature whose values do not suit the way it is read."""
    columns, samples = Columns.of(manifest), sample_columns(planned)

    def statistics(column: Column) -> dict[str, Any]:
        sampled = samples[column.sources[0]] if len(column.sources) == 1 else []
        if column.first_step in ("vocab", "hash"):
            doubt = next(_token_doubts(column, sampled, planned, staging), None)
        else:
            doubt = next(_number_doubts(column, _distinct(sampled)), None)
        return column.statistics if doubt is None else column.statistics | {"doubt": doubt}

    roles = {"dense": columns.dense, "tokens": columns.categorical}
    added = {role: [statistics(column) for column in own] for role, own in roles.items()}
    return replace(manifest, statistics=manifest.statistics | added)


def _distinct(values: list[str]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value.lower() not in MISSING_WORDS]


def _token_doubts(column: Column, sampled: list[str], planned: Plan, staging: Path) -> Iterator[Doubt]:
    values, file = _distinct(sampled), staging / column.vocabulary if column.vocabulary else None
    if fraction := signs.find_fraction(values):
        yield {"kind": "fractions", "example": fraction[:_MOST_CHARACTERS]}
    if found := signs.find_list(values):
        yield {"kind": "lists", "joiner": found[0], "example": found[1][:_MOST_CHARACTERS]}
    saved = planned.saved if planned.keeps_vocabulary and column.has_tokens else None
    # Frequent tokens come first, so as a rule only the first batch is read.
    if saved and file and values and all(map(set(sampled).isdisjoint, _token_batches(file))):
        example = values[0][:_MOST_CHARACTERS]
        yield {"kind": "unseen", "sampled": len(sampled), "example": example, "dataset": saved.place}
    # The file has the frequent tokens of the logs that were not sampled.
    if file and signs.are_whole_numbers(values):
        values = _distinct(values + next(_token_batches(file), []))
    if pair := signs.find_two_spellings(values):
        yield {"kind": "spellings", "examples": [each[:_MOST_CHARACTERS] for each in pair]}


def _number_doubts(column: Column, values: list[str]) -> Iterator[Doubt]:
    time = column.steps.get("time")
    guesses_unit = time and (isinstance(time, str) or not (time.get("format") or time.get("unit")))
    if guesses_unit and signs.are_early_seconds(values):
        yield {"kind": "early", "example": values[0][:_MOST_CHARACTERS]}
    first_change = next((step for step in column.steps if step not in ("number", "fill")), None)
    if first_change == "clip" and signs.are_clipped_alike(values, *column.steps["clip"]):
        yield {"kind": "clipped"}
    takes_log = "log" in column.steps or "log_squared" in column.steps
    if takes_log and signs.looks_logged(str(column.sources[0]), values):
        yield {"kind": "logged"}


def _token_batches(vocabulary: Path) -> Iterator[list[str]]:
    with pq.ParquetFile(vocabulary) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_BATCH_TOKENS, [group], ["token"], use_threads=False):
                yield batch["token"].to_pylist()
