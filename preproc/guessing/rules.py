"""What becomes of a column. `RULES` is tried from the top, and the first rule that fits decides.

To teach the guesser a kind of column, add a row to it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import is_list
from preproc.features.steps.time import Clock, Part, part_of
from preproc.guessing.leaks import tells_label
from preproc.guessing.profile import ENOUGH_ROWS, Profile, find_other_spelling
from preproc.guessing.times import has_date

Steps = list[Any]  # as a recipe has them

_LIST_ITEMS = 50
_FEW_VALUES = 24  # an embedding learns so few whole numbers better than one weight does
_LONG_TAIL = 1.5  # skewness; that of an exponential distribution is 2
_LEAST_CODE = 10**4
_LARGEST_AMOUNT = 10**9  # in a column whose name says nothing
_NUMBER_WITH_UNIT = re.compile(r"[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]* ?[%$€£¥]")
_FRACTION = re.compile(r"\d\.\d*[1-9]")


@dataclass(frozen=True)
class Guess:
    features: dict[str, Steps] = field(default_factory=dict)  # by their names' suffixes, such as `_hour`
    remark: str = ""  # why the column is left out, or what to check

    @property
    def is_dense(self) -> bool:
        return any(steps[-1] != "vocab" for steps in self.features.values())

    @property
    def is_one_token(self) -> bool:
        """Whether the column's own tokens are counted."""
        return "" in self.features and not self.is_dense and not self.has_lists

    @property
    def has_lists(self) -> bool:
        return any({"last": _LIST_ITEMS} in steps for steps in self.features.values())


class Rule(NamedTuple):
    fits: Callable[[Profile], Any]
    outcome: str | Callable[[Profile], Guess]  # why it is left out, or what makes its features


def guess_column(column: Profile) -> Guess:
    outcome = next(rule.outcome for rule in RULES if rule.fits(column))
    return Guess(remark=outcome) if isinstance(outcome, str) else outcome(column)


def scaling_steps(column: Profile) -> Steps:
    """Standardize, after a log if the numbers are never negative and have a long tail."""
    values = column.present / max(np.abs(column.present).max(initial=0), 1e-300)  # so that cubes stay finite
    if len(values) < ENOUGH_ROWS or values.min() < 0 or column.holds_logarithms:
        return ["standardize"]
    has_long_tail = np.mean((values - values.mean()) ** 3) > _LONG_TAIL * values.std() ** 3
    return [{"log": 1}, "standardize"] if has_long_tail else ["standardize"]


def holds_counts(column: Profile) -> bool:
    """Whole numbers from near 0, where -1 often stands for none. Years are no counts: a log would merge them."""
    values = column.present
    return bool(len(values) and not column.has_fractions and -1 <= values.min() <= max(100, values.max() / 4))


def clock_options(clock: Clock) -> dict[str, str]:
    return dict(msgspec.to_builtins(clock))


def _holds_vectors(column: Profile) -> bool:
    if is_list(column.type) and pa.types.is_floating(column.type.value_type):
        return any(map(_FRACTION.search, column.examples))
    fractions = sum(len(_FRACTION.findall(each)) > 1 for each in column.examples) if column.has_lists else 0
    return 2 * fractions > len(column.examples) or column.name.declared_type == "float_seq"


def _has_units(column: Profile) -> bool:
    return len(column.counts) > _FEW_VALUES and all(map(_NUMBER_WITH_UNIT.fullmatch, column.examples))


def _is_another_outcome(column: Profile) -> bool:
    name = column.name
    is_binary_outcome = name.outcome_rank is not None and column.classes is not None
    return is_binary_outcome or (bool(column.labels) and (name.is_after_click or name.is_rating))


def _identifies_rows(column: Profile) -> bool:
    """Amounts never repeat either, but are features. Nor may users or items repeat in a sample of a large log."""
    if _holds_amounts(column) and not (column.counts_rows and not column.name.is_amount):
        return False
    return column.never_repeats and (column.sample.is_whole or not column.name.is_thing)


def _holds_amounts(column: Profile) -> bool:
    name = column.name
    if not column.holds_numbers or name.is_id or name.is_version or name.declared_type == "token":
        return False
    if name.is_amount or column.has_fractions:
        return True
    if name.is_code or column.has_padded_or_long_numbers or len(column.counts) <= _FEW_VALUES:
        return False
    # Codes have many digits, and come up again and again though most numbers of their range never do.
    is_sparse = np.ptp(column.present) > 10 * len(column.counts)
    are_codes = np.median(column.present) >= _LEAST_CODE and column.counts.mean() >= (2 if is_sparse else 8)
    return not are_codes and column.present.max() < _LARGEST_AMOUNT


def _time_parts(column: Profile) -> Guess:
    clock, *others = column.clocks
    seconds = column.read(clock.read)
    seconds = np.floor(seconds[~np.isnan(seconds)]).astype(np.int64)
    is_useful: dict[Part, bool] = {"hour": bool(part_of(seconds, "hour").any()), "weekday": has_date(clock)}
    options = clock_options(clock)
    features = {
        f"_{part}": [{"time": {"part": part, **options} if options else part}, "vocab"]
        for part in is_useful
        if is_useful[part] and not column.shows_all_alike(part_of(seconds, part))
    }
    if not features:
        return Guess(remark="is a time whose hour and weekday never change")
    return Guess(features, f"check the format, as {others[0].format} fits too" if others else "")


def _list_of_ids(column: Profile) -> Guess:
    first: Steps = [{"split": column.joiner}] if column.joiner else ["list"] if column.is_bracketed else []
    return Guess({"": [*first, {"last": _LIST_ITEMS}, "vocab"]})


def _ids(column: Profile) -> Guess:
    found = None if column.holds_numbers else find_other_spelling(column.tokens, column.sample.log_indexes)
    one, other = found or ("", "")
    folds_case = one != other and one.lower() == other.lower()
    return Guess({"": ["lower", "vocab"] if folds_case else ["vocab"]})


RULES = (
    Rule(lambda column: column.name.is_row_number, "numbers the rows"),
    Rule(lambda column: column.is_unreadable, "has a type that no step reads"),
    Rule(lambda column: not column.examples and column.sample.is_spread, "is empty"),
    Rule(_is_another_outcome, "is another outcome, which is not known when a row is scored"),
    Rule(lambda column: column.is_constant, "is the same in every row"),
    Rule(tells_label, "alone tells the label, so it is hardly known when a row is scored"),
    Rule(lambda column: column.clocks, _time_parts),
    Rule(lambda column: column.counts_time, "is a time, in a unit that its values do not show"),
    Rule(_holds_vectors, "holds vectors; a recipe can read them with `vector: N`"),
    Rule(lambda column: column.has_lists, _list_of_ids),
    Rule(_has_units, "holds numbers with a unit; save them without it"),
    Rule(_identifies_rows, "never repeats"),
    Rule(_holds_amounts, lambda column: Guess({"": scaling_steps(column)})),
    Rule(lambda column: True, _ids),
)
