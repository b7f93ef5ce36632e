"""Looking at a sample of the logs for what a dataset no longer shows, such as tokens that a limit dropped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from clickprep_core.text.dialect import MISSING_WORDS
from preproc.checks import signs
from preproc.checks.columns import ManifestColumn, ManifestColumns
from preproc.features.plan import FeaturePlan
from preproc.logs.header import Column, Header
from preproc.logs.log import Log
from preproc.logs.token_spelling import respelled_text
from transcode.manifest import Manifest

_ROWS = 300  # of each log
_BATCH_TOKENS = 1000
_MOST_CHARACTERS = 40  # of an example

Doubt = dict[str, Any]  # its `kind`, and the evidence


def sample_columns(
    plan: FeaturePlan, logs: Sequence[Log], headers: Sequence[Header]
) -> dict[Column, list[str]]:
    """Take a few hundred values of each column from the first, middle and last log, without the missing ones."""
    samples: dict[Column, list[str]] = {column: [] for column in plan.columns}
    by_place = {header.place: header for header in headers}
    # Coming to a later member of a tar archive may mean unpacking all before it.
    quick = [logs[0], *(log for log in logs[1:] if "tar" not in log.source.packing)]
    for log in (quick[at] for at in sorted({0, len(quick) // 2, len(quick) - 1})):
        header = by_place[log.source.name]
        stored = {
            column: at for column, at in zip(plan.columns, log.positions, strict=True) if at < header.width
        }
        for column, sample in zip(stored, header.sample(list(stored.values())), strict=True):
            samples[column] += filter(None, sample.values[:: 1 + len(sample.values) // _ROWS])
    return samples


def with_doubts(
    manifest: Manifest, samples: Mapping[Column, list[str]], staging: Path, kept_from: str | None
) -> Manifest:
    """Add a `doubt` to the statistics of each feature whose values do not suit the way it is read.

    `kept_from` names the dataset whose vocabulary was used as it is, if one was.
    """
    columns = ManifestColumns.of(manifest)
    decimal = manifest.transform["values"]["decimal"] if manifest.transform else "."

    def figures(column: ManifestColumn) -> Any:
        sampled = samples[column.sources[0]] if len(column.sources) == 1 else []
        if column.first_step in ("vocab", "hash"):
            tokens = (
                sampled if "exact" in column.steps else [respelled_text(each, decimal) for each in sampled]
            )
            doubt = next(_token_doubts(column, tokens, staging, kept_from), None)
        else:
            doubt = next(_number_doubts(column, _distinct(sampled)), None)
        return column.statistics if doubt is None else column.statistics | {"doubt": doubt}

    statistics = manifest.statistics.copy()
    statistics["dense"] = [figures(column) for column in columns.dense if column.statistics]
    statistics["tokens"] = list(map(figures, columns.categorical))
    return replace(manifest, statistics=statistics)


def _distinct(values: list[str]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value.lower() not in MISSING_WORDS]


def _token_doubts(
    column: ManifestColumn, sampled: list[str], staging: Path, kept_from: str | None
) -> Iterator[Doubt]:
    values, name = _distinct(sampled), column.statistics["vocabulary"]
    file = staging / name if name else None
    if fraction := signs.find_fraction(values):
        yield {"kind": "fractions", "example": fraction[:_MOST_CHARACTERS]}
    if found := signs.find_list(values):
        yield {"kind": "lists", "joiner": found[0], "example": found[1][:_MOST_CHARACTERS]}
    # Frequent tokens come first, so as a rule only the first batch is read.
    if (
        kept_from
        and column.has_tokens
        and file
        and values
        and all(map(set(sampled).isdisjoint, _token_batches(file)))
    ):
        example = values[0][:_MOST_CHARACTERS]
        yield {"kind": "unseen", "sampled": len(sampled), "example": example, "dataset": kept_from}
    # The file has the frequent tokens of the logs that were not sampled.
    if file and signs.are_whole_numbers(values):
        values = _distinct(values + next(_token_batches(file), []))
    if pair := signs.find_two_spellings(values):
        yield {"kind": "spellings", "examples": [each[:_MOST_CHARACTERS] for each in pair]}


def _number_doubts(column: ManifestColumn, values: list[str]) -> Iterator[Doubt]:
    time = column.steps.get("time")
    guesses_unit = time and (isinstance(time, str) or not (time.get("format") or time.get("unit")))
    if guesses_unit and signs.are_early_seconds(values):
        yield {"kind": "early", "example": values[0][:_MOST_CHARACTERS]}
    first_change = next((step for step in column.steps if step not in ("exact", "number", "fill")), None)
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
