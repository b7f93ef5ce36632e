"""What a sample shows of one column. Each fact is worked out when a rule or a check first asks for it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    is_list,
    is_null,
    is_text,
    null_if_empty,
    to_arrow,
    to_numpy,
    without_missing_items,
)
from clickprep_core.text.dialect import MISSING_WORDS, TextOptions
from clickprep_core.text.guesses import OTHER_MARK, AmbiguousNumberError, find_marks
from preproc.features.steps.time import Clock
from preproc.guessing.joiners import find_joiner
from preproc.guessing.names import Name
from preproc.guessing.sample import RowSample
from preproc.guessing.times import clocks_of_numbers, clocks_of_text, has_date
from preproc.logs.lists import holds_lists, is_bracketed, read_lists
from preproc.logs.values import Findings, Numbers, is_readable, parse_numbers, read_tokens, spelled_numbers

Clicks = NDArray[np.bool_]  # a label of each sampled row
ENOUGH_ROWS = 20  # fewer may be all alike, or all different, by chance
_LARGEST_LOG = 40
_FLOAT32_ERROR = 2e-7  # relative
_MOST_CHANCE = 1e-6
_REPEATED_SHARES = {True: 0.02, False: 0.001}  # of rows, by whether the sample is whole
_LEAST_DATE, _LEAST_MILLISECONDS = 10**6, 10**11
_HOURS = 24
_EXAMPLES = 300
_LONGEST_EXAMPLE = 2000  # characters
_PLACEHOLDERS = frozenset({
    "?", "-", "--", ".", "#n/a", "n.a.", "unknown", "missing", "nil", "undefined", "(null)",
    "0000-00-00", "0000-00-00 00:00:00",
})  # fmt: skip
_NUMBER_SHARE = 0.9  # of distinct values; the others are bad rows, which the run reports
_PADDED_OR_LONG = re.compile(r"0\d+|\d{16,}|\d{4,}e\d+")  # the last is a hash that looks like a number
_LONGEST_UNNAMED_SPAN = 15 * 365 * 86_400  # seconds; ten-digit codes spread further than a log's times


@dataclass(frozen=True, eq=False)
class Profile:
    name: Name
    sample: RowSample  # with at least one row
    index: int  # among the sample's columns
    labels: Sequence[Clicks] = ()  # those of the log that are known
    decimal: str | None = None  # the mark, if the log's other columns show it

    @property
    def type(self) -> pa.DataType:
        """The stored type, which is text where a log has no types."""
        kinds = (block.arrays[self.index].type for block in self.sample.blocks)
        return next((kind for kind in kinds if kind != pa.null()), pa.string())

    @property
    def is_timestamp(self) -> bool:
        return bool(pa.types.is_timestamp(self.type) or pa.types.is_date(self.type))

    def read(self, reader: Any) -> Any:
        """Give the column to a function of an array and its Findings."""
        return self.sample.read(
            lambda block: reader(block.arrays[self.index], block.findings(self.index, {}))
        )

    @cached_property
    def tokens(self) -> pa.Array:
        """Each row's token. An array's items are joined by commas, and a timestamp gives its seconds."""
        if holds_lists(self.type):
            return null_if_empty(pc.binary_join(without_missing_items(self.read(read_lists)), ","))
        return spelled_numbers(self.read(Clock().read)) if self.is_timestamp else self.read(read_tokens)

    @cached_property
    def is_unreadable(self) -> bool:
        """Whether its values are refused as tokens and as lists, as objects and raw bytes are."""
        if self.is_timestamp:
            return False
        if not is_readable(self.type.value_type if is_list(self.type) else self.type, as_token=True):
            return True
        block = self.sample.blocks[0].first_rows(min(len(self.sample.blocks[0]), _EXAMPLES))
        findings, array = block.findings(self.index, {}), block.arrays[self.index]
        reader = read_lists if holds_lists(self.type) or self.is_bracketed else read_tokens
        reader(array, findings)
        return 2 * len(findings.faults) > len(array) - int(array.null_count)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.tokens)

    @cached_property
    def codes(self) -> NDArray[Any]:
        """A number for each row's token, from 1, with 0 for a missing one."""
        return np.asarray(to_numpy(pc.fill_null(self._encoded.indices, -1)) + 1)

    @cached_property
    def counts(self) -> NDArray[Any]:
        """How many rows have each distinct token."""
        return np.bincount(self.codes, minlength=1)[1:]

    @cached_property
    def examples(self) -> list[str]:
        """Some of the distinct tokens, from all over the sample, less the usual words for missing."""
        distinct = self._encoded.dictionary
        chosen = distinct.take(to_arrow(np.arange(0, len(distinct), 1 + len(distinct) // _EXAMPLES)))
        return [token for token in chosen.to_pylist() if token.lower() not in MISSING_WORDS]

    @property
    def is_constant(self) -> bool:
        return self.shows_all_alike(self.codes)

    def shows_all_alike(self, values: NDArray[Any]) -> bool:
        """Only a spread sample can show this, as the start of a sorted log is all alike too."""
        return self.sample.is_spread and len(values) >= ENOUGH_ROWS and bool(values.min() == values.max())

    @property
    def never_repeats(self) -> bool:
        """A few duplicated rows do not count, nor do row numbers that start anew in each file."""
        rows, distinct = int(self.counts.sum()), len(self.counts)
        if self.counts_rows:
            in_logs = self.sample.log_indexes * (distinct + 1) + self.codes
            distinct = len(np.unique(in_logs[self.codes > 0]))
        return distinct >= max(ENOUGH_ROWS, rows * (1 - _REPEATED_SHARES[self.sample.is_whole]))

    @property
    def counts_rows(self) -> bool:
        """Whether its numbers mostly go up by one from row to row."""
        has_steps = self.holds_numbers and len(self.numbers) > 1
        return has_steps and bool(np.mean(np.diff(self.numbers) == 1) > 0.9)

    @cached_property
    def placeholders(self) -> list[str]:
        """Its words for a missing number, other than the usual ones."""
        distinct = self._encoded.dictionary
        short = distinct.filter(pc.is_in(pc.ascii_lower(distinct), pa.array(sorted(_PLACEHOLDERS))))
        return list(short.to_pylist())

    @cached_property
    def _distinct_numbers(self) -> Numbers:
        """Each distinct token's number, or infinity. Any decimal mark will do here; the run stops if it is unclear."""
        distinct, rules = self._encoded.dictionary, self.sample.blocks[0].rules
        if holds_lists(self.type):
            return np.full(len(distinct), np.inf)
        readings = [(rules.decimal, rules.thousands)]
        if readings == [(".", "")] and is_text(self.type):
            with suppress(AmbiguousNumberError):
                readings = [find_marks(self.examples, TextOptions(decimal=self.decimal), allows_commas=True)]
        if any("," in each for each in self.examples):  # another file may have other marks
            readings += [(mark, OTHER_MARK[mark]) for mark in self.decimal or ".,"]
        numbers, missing = np.full(len(distinct), np.inf), (*rules.missing, *self.placeholders)
        for decimal, thousands in readings:
            own = replace(rules, decimal=decimal, thousands=thousands, missing=missing)
            numbers = np.where(np.isinf(numbers), parse_numbers(distinct, Findings(rules=own)), numbers)
        return numbers

    @cached_property
    def numbers(self) -> Numbers:
        """Each row's number, or NaN."""
        distinct = self._distinct_numbers
        return np.take(np.append(np.nan, np.where(np.isinf(distinct), np.nan, distinct)), self.codes)

    @cached_property
    def present(self) -> Numbers:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def has_fractions(self) -> bool:
        return bool((self.present != np.trunc(self.present)).any())

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether its values read as numbers. They may still be ids."""
        good, bad = np.isfinite(self._distinct_numbers).sum(), np.isinf(self._distinct_numbers).sum()
        is_forgiving = self.has_fractions or self.name.is_amount
        if not good or good < (good + bad) * (_NUMBER_SHARE if is_forgiving else 1):
            return False
        return not (self.name.is_list and any("," in each for each in self.examples))

    @property
    def has_padded_or_long_numbers(self) -> bool:
        return any(map(_PADDED_OR_LONG.fullmatch, self.examples))

    @cached_property
    def holds_logarithms(self) -> bool:
        """Whether its name says so, or its values are the logarithms of whole numbers."""
        if not self.has_fractions or np.abs(self.present).max() > _LARGEST_LOG:
            return False
        values = np.unique(self.present)[:_EXAMPLES].tolist()
        decimals = max(len(re.split("[.,]", each + ".")[1]) for each in self.examples)
        rounding = 0.5 * 10.0**-decimals
        return self.name.is_logarithm or any(
            _are_logs_of_counts(values, base, rounding) for base in (math.e, 2, 10)
        )

    @cached_property
    def classes(self) -> Clicks | None:
        """Which rows are clicks, if the column has two classes as a label does."""
        if not 0 < len(self.counts) <= ENOUGH_ROWS:
            return None
        numbers = parse_numbers(self._encoded.dictionary, Findings(rules=self.sample.blocks[0].rules), True)
        found = set(numbers[~np.isnan(self._distinct_numbers)].tolist())
        is_binary = found and (found <= {0, 1} or found == {-1, 1})
        return np.append(False, numbers == 1)[self.codes] if is_binary else None

    @cached_property
    def is_bracketed(self) -> bool:
        has_brackets = is_text(self.type) and bool(self.examples) and all(map(is_bracketed, self.examples))
        return has_brackets and not self.clocks

    @cached_property
    def joiner(self) -> str | None:
        """The separator of its items, if it holds lists as joined text."""
        if not is_text(self.type) or self.is_bracketed or self.holds_numbers or self.clocks:
            return None
        if self.name.declared_type in ("token_seq", "float_seq"):
            return " "
        return find_joiner([each[:_LONGEST_EXAMPLE] for each in self.examples], self.name.is_list)

    @property
    def has_lists(self) -> bool:
        """Whether it holds arrays, text in brackets or joined text."""
        return holds_lists(self.type) or self.is_bracketed or self.joiner is not None

    @cached_property
    def clocks(self) -> Sequence[Clock]:
        """The ways to read it as times, the likeliest first. It is empty if the column holds no times."""
        if self.is_timestamp:
            return [Clock()]
        examples = pa.array([own for own in self.examples if own.lower() not in _PLACEHOLDERS], pa.string())
        if not len(examples) or self.name.is_id or holds_lists(self.type):
            return []
        if not self.holds_numbers:
            return [own for own in clocks_of_text(examples) if has_date(own) or not self.name.is_amount]
        if self.name.is_time:
            return clocks_of_numbers(examples)
        # Where the name says nothing of time, the numbers must not look like codes: those repeat, and spread widely.
        least = _LEAST_MILLISECONDS if self.name.is_amount else _LEAST_DATE
        found = clocks_of_numbers(examples) if self.present.min() >= least and not self.name.is_code else []
        if not found or found[0].format:
            return found
        span = np.ptp(np.nan_to_num(found[0].read(examples, Findings())))
        seldom_repeat = len(self.sample) < ENOUGH_ROWS or self.counts.mean() < 4
        return found if span < _LONGEST_UNNAMED_SPAN and seldom_repeat else []

    @property
    def counts_time(self) -> bool:
        """Whether it holds times as numbers that no clock reads, such as seconds since the log began."""
        is_named = self.name.is_bare_time and self.holds_numbers and len(self.counts) > _HOURS
        return is_named and not self.clocks and (self.name.is_stamp or is_sorted(self.present))


def is_sorted(values: Numbers) -> bool:
    """Whether they ascend or descend."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def find_other_spelling(tokens: pa.Array, log_indexes: NDArray[np.intp]) -> tuple[str, str] | None:
    """Give an example if a log writes the tokens of the first in another letter case, or with leading zeros.

    Within one log, `Oslo` and `OSLO` may well be two things. Only its last fifth is compared with the rest.
    """
    encoded = pc.dictionary_encode(tokens)
    folded = pc.dictionary_encode(
        pc.replace_substring_regex(pc.utf8_lower(encoded.dictionary), r"^0+(\d+)$", r"\1")
    )
    if len(folded.dictionary) == len(encoded.dictionary):
        return None
    parts = log_indexes if np.ptp(log_indexes) else np.arange(len(tokens)) >= 0.8 * len(tokens)
    is_present = ~is_null(tokens)
    codes, parts = to_numpy(encoded.indices.drop_null()), parts[is_present]
    meanings = to_numpy(folded.indices)[codes]
    in_first = parts == parts[0]
    is_same = np.isin(codes, codes[in_first])
    is_respelled = ~is_same & np.isin(meanings, meanings[in_first])
    # Short ids use both cases for different things, which shows in the first part too.
    shared_meanings = 1 - len(np.unique(meanings[in_first])) / len(np.unique(codes[in_first]))
    for part in np.unique(parts):
        rows = np.flatnonzero(is_respelled & (parts == part))
        by_chance = 10 * shared_meanings * np.count_nonzero(parts == part)
        if len(rows) >= max(ENOUGH_ROWS // 2, np.count_nonzero(is_same & (parts == part)) / 3, by_chance):
            first = np.flatnonzero(in_first & (meanings == meanings[rows[0]]))[0]
            return encoded.dictionary[codes[first]].as_py(), encoded.dictionary[codes[rows[0]]].as_py()
    return None


def _are_logs_of_counts(numbers: Sequence[float], base: float, rounding: float) -> bool:
    """Large counts have logarithms so close together that any number is near one, so they prove little."""
    chance = 1.0
    for number in numbers:
        count, error = max(round(base**number), 1), rounding + _FLOAT32_ERROR * abs(number)
        if abs(math.log(count, base) - number) > error:
            return False
        if not number.is_integer():
            chance *= min(2 * error * count * math.log(base), 1)
    return chance < _MOST_CHANCE
