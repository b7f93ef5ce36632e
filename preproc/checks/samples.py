"""Looking at a sample of the logs for signs that a column is read as something that it is not."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clickprep_core.text.dialect import MISSING_WORDS
from preproc.checks.remedies import ManifestColumn, ManifestColumns
from preproc.features.plan import FeaturePlan
from preproc.logs.header import Column, ColumnKind, ColumnSample, Header, guess_kind
from preproc.logs.log import Log
from preproc.logs.token_spelling import respelled_text
from preproc.work.files import parquet_batches
from transcode.manifest import Manifest

_ROWS = 300  # of each log
_BATCH_TOKENS = 1000
_MOST_CHARACTERS = 40  # of an example

Doubt = dict[str, Any]  # its `kind`, and the evidence
_FEWEST_FRACTIONS = 11  # fewer may be versions or half-star ratings, which make good tokens
_FRACTION = re.compile(r"[.,]\d*[1-9]|e-", re.IGNORECASE)
_WHOLE = re.compile(r"(-?)0*(\d+)(\.0+)?", re.ASCII)
_DECIMAL = re.compile(r"-?\d{1,30}(?:[.,](\d+))?", re.ASCII)
_LOG_NAME = re.compile(r"(log(1p|2|10)?|ln)[_(].+|.+_(log(1p|2|10)?|ln)", re.IGNORECASE)
_EARLY_SECONDS = re.compile(r"\d{1,8}([.,]\d+)?", re.ASCII)
_LARGEST_LOG = 40
_FLOAT32_ERROR = 2e-7  # relative
_MOST_CHANCE = 1e-6
_LIST_ONLY_JOINERS = "|^;"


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
    if fraction := find_fraction(values):
        yield {"kind": "fractions", "example": fraction[:_MOST_CHARACTERS]}
    if found := find_list(values):
        yield {"kind": "lists", "joiner": found[0], "example": found[1][:_MOST_CHARACTERS]}
    # Frequent tokens come first, so as a rule only the first batch is read.
    is_comparable = kept_from and column.has_tokens and values
    if is_comparable and file and all(map(set(sampled).isdisjoint, _token_batches(file))):
        example = values[0][:_MOST_CHARACTERS]
        yield {"kind": "unseen", "sampled": len(sampled), "example": example, "dataset": kept_from}
    # The file has the frequent tokens of the logs that were not sampled.
    if file and are_whole_numbers(values):
        values = _distinct(values + next(_token_batches(file), []))
    if pair := find_two_spellings(values):
        yield {"kind": "spellings", "examples": [each[:_MOST_CHARACTERS] for each in pair]}


def _number_doubts(column: ManifestColumn, values: list[str]) -> Iterator[Doubt]:
    time = column.steps.get("time")
    guesses_unit = time and (isinstance(time, str) or not (time.get("format") or time.get("unit")))
    if guesses_unit and are_early_seconds(values):
        yield {"kind": "early", "example": values[0][:_MOST_CHARACTERS]}
    first_change = next((step for step in column.steps if step not in ("exact", "number", "fill")), None)
    if first_change == "clip" and are_clipped_alike(values, *column.steps["clip"]):
        yield {"kind": "clipped"}
    takes_log = "log" in column.steps or "log_squared" in column.steps
    if takes_log and looks_logged(str(column.sources[0]), values):
        yield {"kind": "logged"}


def _token_batches(vocabulary: Path) -> Iterator[list[str]]:
    return (batch["token"].to_pylist() for batch in parquet_batches(vocabulary, ["token"], _BATCH_TOKENS))


def find_fraction(values: Collection[str]) -> str | None:
    """Give an example if the distinct `values` are measurements: numbers, many of them with a fraction."""
    fractions = [value for value in values if _FRACTION.search(value)]
    if len(fractions) < max(_FEWEST_FRACTIONS, len(values) / 4):
        return None
    return fractions[0] if guess_kind(ColumnSample(list(values))).kind == ColumnKind.NUMBER else None


def find_list(values: Collection[str]) -> tuple[str, str] | None:
    """Give the joiner and an example if the distinct `values` are lists."""
    guessed = guess_kind(ColumnSample([value.strip("[]") for value in values])).joiner
    for joiner in filter(None, (guessed, *_LIST_ONLY_JOINERS)):
        if 4 * sum(joiner in value for value in values) < max(len(values), 8):
            continue
        lists = [[item.strip(" '\"") for item in value.strip("[]").split(joiner)] for value in values]
        first, later = {own[0] for own in lists}, {item for own in lists for item in own[1:]}
        # In names, addresses and paths a word keeps to its place. A list's items can stand anywhere.
        items_move = 2 * len(first & later) > len(first) > 1
        is_plain = joiner in _LIST_ONLY_JOINERS or all(item.isdigit() for item in later)
        if items_move or (is_plain and len(set(map(len, lists))) > 2):
            return joiner, next(value for value in values if joiner in value)
    return None


def are_whole_numbers(values: Collection[str]) -> bool:
    return bool(values) and all(map(_WHOLE.fullmatch, values))


def find_two_spellings(tokens: Collection[str]) -> tuple[str, str] | None:
    """Give an example if the distinct `tokens` spell ids in two ways: 7, 007 and 7.0, or Oslo and OSLO."""
    by_meaning: dict[str, list[str]] = {}
    for token in tokens:
        whole = _WHOLE.fullmatch(token)
        by_meaning.setdefault(whole[1] + whole[2] if whole else token.lower(), []).append(token)
    pairs = [(own[0], own[1]) for own in by_meaning.values() if len(own) > 1]
    if not are_whole_numbers(tokens):
        # Short codes use both cases for different things, and free text has a few such pairs.
        pairs = [pair for pair in pairs if len(pair[0]) > 2]
        return pairs[0] if 5 * len(pairs) > len(by_meaning) else None
    if pairs:
        return pairs[0]
    # A sample of many ids may hold none twice, and still shows the two styles.
    styles = {"." in token: token for token in tokens}
    return (styles[True].partition(".")[0], styles[True]) if len(styles) > 1 else None


def are_early_seconds(values: Collection[str]) -> bool:
    """Whether all have at most 8 whole digits, which as Unix seconds is before 1974."""
    return bool(values) and all(map(_EARLY_SECONDS.fullmatch, values))


def are_clipped_alike(values: Collection[str], low: float | None, high: float | None) -> bool:
    """Tell whether the distinct `values` are several numbers, all beyond the same bound."""
    numbers = [float(value.replace(",", ".")) for value in values if _DECIMAL.fullmatch(value)]
    if len(numbers) < max(len(values), 2):
        return False
    return (low is not None and max(numbers) <= low) or (high is not None and min(numbers) >= high)


def looks_logged(name: str, values: Collection[str]) -> bool:
    """Tell whether the distinct `values` are logarithms: by their name, or as those of whole numbers."""
    if not any(map(_FRACTION.search, values)):
        return False
    matches = [match for value in values if (match := _DECIMAL.fullmatch(value))]
    numbers = [float(match[0].replace(",", ".")) for match in matches]
    if not numbers or max(map(abs, numbers)) > _LARGEST_LOG:
        return False
    rounding = 0.5 * 10.0 ** -max(len(match[1] or "") for match in matches)
    is_named = _LOG_NAME.fullmatch(name) is not None
    return is_named or any(_are_logs_of_counts(numbers, base, rounding) for base in (math.e, 2, 10))


def _are_logs_of_counts(numbers: Collection[float], base: float, rounding: float) -> bool:
    """Large counts have logarithms so close together that any number is near one, so they prove little."""
    chance = 1.0
    for number in numbers:
        count, error = max(round(base**number), 1), rounding + _FLOAT32_ERROR * abs(number)
        if abs(math.log(count, base) - number) > error:
            return False
        if not number.is_integer():
            chance *= min(2 * error * count * math.log(base), 1)
    return chance < _MOST_CHANCE
