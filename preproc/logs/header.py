"""A log's columns: their names, how settings refer to them, and their usual roles."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from clickprep_core.errors import InputError
from preproc.logs.discovery.patterns import partition_of

SAMPLE_ROWS = 2000

Column = str | int  # a name, or a position in a log that has no header
ColumnList = Column | Sequence[Column]  # any text among them may hold ranges and commas
CRITEO_FIELDS, CRITEO_DENSE, CRITEO_TOKENS = 40, 13, 26
_LIKE_A_NAME = 0.8  # difflib's ratio
_USUAL_NAMES = {
    "label": re.compile(r"labels?()"),
    "numerical": re.compile(r"(?:i|int_|integer_feature_|num_|dense_)(\d{1,6})"),
    "categorical": re.compile(r"(?:c|cat_|categorical_feature_|sparse_)(\d{1,6})"),
}
OTHER_LABELS = ("click", "clicked", "is_click", "target", "y")
_INDEX_NAMES = ("id", "index", "row_id", "rowid")
_MADE_UP_INDEX_NAMES = re.compile(
    r"|unnamed: \d+(\.\d+)*|\.\.\.\d+|__index_level_\d+__|__null_dask_index__|__index__"
)
_TYPED_NAME = re.compile(r"(.+):(token|float|token_seq|float_seq)", re.IGNORECASE)  # as in RecBole's files


class ColumnSample(NamedTuple):
    """What opening a file has shown of a column. Guessing takes a larger sample, of all files."""

    values: Sequence[str]  # empty where missing; none if its type is not read as text
    holds_arrays: bool = False


@dataclass(frozen=True)
class Header:
    """A file's width, and its column names if it has any."""

    place: str
    width: int
    names: tuple[str, ...] | None
    keys: tuple[str, ...] = ()  # of its partition folders; as columns, they have the positions from `width`
    # Reads some values of the columns at the given positions.
    sampler: Callable[[Sequence[int]], Sequence[ColumnSample]] | None = field(default=None, compare=False)
    likely_fault: str | None = field(default=None, compare=False)  # the likely cause if columns are not found
    has_guessed_header: bool = field(default=False, compare=False)  # none of its names was expected

    @classmethod
    def of(cls, place: str, width: int, names: tuple[str, ...] | None, **more: Any) -> Header:
        """Names that only repeat the positions, as Spark and pandas make them up, count as none."""
        is_numbered = names is not None and all(
            name.removeprefix("_c") == str(at) for at, name in enumerate(names)
        )
        return cls(place, width, None if is_numbered else names, tuple(partition_of(place)), **more)

    def sample(self, positions: Sequence[int] | None = None) -> Sequence[ColumnSample]:
        """Sample some of the file's own columns, or all. A header that was stored has no values."""
        positions = range(self.width) if positions is None else positions
        return self.sampler(positions) if self.sampler else [ColumnSample([]) for _ in positions]

    def with_sampled(self, columns: Iterable[Column]) -> Header:
        """Sample these columns now, in one pass over the file. Those that it lacks are passed over."""
        positions: set[int] = set()
        for column in columns:
            with suppress(InputError):
                positions.update(at for at in self.positions("", column) if at < self.width)
        held = dict(zip(sorted(positions), self.sample(sorted(positions)), strict=True))
        return replace(self, sampler=lambda wanted: [held.get(at) or self.sample([at])[0] for at in wanted])

    def column_at(self, position: int) -> Column:
        """Refer to a column by its name, or by its position if the name is empty, padded or repeated."""
        name = self.name_of(position)
        is_plain = isinstance(name, str) and name == name.strip() != ""
        return name if is_plain and (self.names or ()).count(name) <= 1 else position

    def name_of(self, position: int) -> str | int:
        if position >= self.width:
            return self.keys[position - self.width]
        return self.names[position] if self.names else position

    def positions(self, setting: str, columns: ColumnList) -> list[int]:
        """Find the columns that a setting gives: names, positions and ranges of either."""
        if not isinstance(columns, str | int):
            return [position for item in columns for position in self.positions(setting, item)]
        if (found := self.find(columns)) is not None:
            return [found]
        items = [item for item in str(columns).split(",") if item.strip()]
        return [position for item in items for position in self._column_or_range(setting, item)]

    def find(self, column: str | int) -> int | None:
        """By exact name, by name in any letter case or without its type, by position, or by partition key."""
        text = str(column).strip()
        spellings = ((str, text), (str.lower, text.lower()), (bare_name, bare_name(text)))
        for spell, wanted in spellings if isinstance(column, str) else ():
            matches = [at for at, name in enumerate(self.names or ()) if spell(name) == wanted]
            if len(matches) > 1:
                raise InputError(f"{self.place}: several columns are named {text!r}; give a position instead")
            if matches:
                return matches[0]
        if re.fullmatch(r"[0-9]{1,9}", text):
            return int(text) if int(text) < self.width else None
        keys = list(map(bare_name, self.keys))
        return self.width + keys.index(bare_name(text)) if bare_name(text) in keys else None

    @property
    def is_criteo(self) -> bool:
        """Whether it has Criteo's usual 40 names, or 40 columns without names and perhaps a trailing separator."""
        if self.names is None:
            has_spare = self.width == CRITEO_FIELDS + 1 and not any(self.sample([CRITEO_FIELDS])[0].values)
            return self.width == CRITEO_FIELDS or has_spare
        roles = Counter(role[0] for name in self.names if (role := usual_role(name)))
        return roles == {"label": 1, "numerical": CRITEO_DENSE, "categorical": CRITEO_TOKENS}

    def _column_or_range(self, setting: str, item: str | int) -> Sequence[int]:
        if (position := self.find(item)) is not None:
            return [position]
        text = str(item).strip()
        for dash in re.finditer(r"-|\.\.", text):
            left, right = text[: dash.start()], text[dash.end() :]
            first, last = self.find(left), self.find(right) if right else self.width - 1
            if first is None or last is None:
                continue
            if between := self._numbered(left, right):
                return between
            if first <= last:
                return range(first, last + 1)
        raise self.no_column(item, setting)

    def no_column(self, item: Column, setting: str = "") -> InputError:
        if self.likely_fault:
            return InputError(self.likely_fault)
        known = f"its columns are {', '.join(self.names)}" if self.names else "it has no header"
        may_be_a_name = not self.names and not str(item).strip()[:1].isdigit()
        hint = "; if its first row is one, pass --header" if may_be_a_name else ""
        keys = f"; its folders give {', '.join(self.keys)}" if self.keys else ""
        place = f"{self.place}: {setting}" if setting else self.place
        return InputError(
            f"{place}: no column {item!r}; {known:.400}, at positions 0 to {self.width - 1}{keys}{hint}"
        )

    def _numbered(self, left: str, right: str) -> list[int]:
        """Find a range such as I1-I13 by its names, wherever they stand."""
        if not (match := re.fullmatch(r"(\D+)(\d{1,4}) \1(\d{1,4})", f"{left} {right}", re.IGNORECASE)):
            return []
        found = (self.find(f"{match[1]}{n}") for n in range(int(match[2]), int(match[3]) + 1))
        return [position for position in found if position is not None]


def usual_role(name: str) -> tuple[str, int] | None:
    """The role and number of one of Criteo's usual column names."""
    for role, pattern in _USUAL_NAMES.items():
        if match := pattern.fullmatch(name.lower()):
            return role, int(match[1] or 0)
    return None


def is_index(name: str) -> bool:
    """Tell the usual names of row numbers."""
    return name.lower() in _INDEX_NAMES or is_made_up_index(name)


def is_made_up_index(name: str) -> bool:
    """Tell the names that data frames give to row numbers."""
    return _MADE_UP_INDEX_NAMES.fullmatch(name.lower()) is not None


def without_type(name: str) -> tuple[str, str | None]:
    """Take off any type or comment mark: `# Price:float` gives `Price` and `float`."""
    name = name.removeprefix("# ")
    match = _TYPED_NAME.fullmatch(name)
    return (match[1], match[2].lower()) if match else (name, None)


def bare_name(name: str) -> str:
    return without_type(name)[0].lower()


def is_label_name(name: str) -> bool:
    return bare_name(name) in ("label", "labels", *OTHER_LABELS)


def nearly_named(name: str, absent: Iterable[Column]) -> str | None:
    """Find the absent column that an unknown name was probably meant for, such as `item_id` for `itemId`."""
    by_letters = {_letters(column): column for column in absent if isinstance(column, str)}
    if not by_letters or len(name) > 2 * max(map(len, by_letters.values())) + 8:
        return None
    close = difflib.get_close_matches(_letters(name), by_letters, 1, _LIKE_A_NAME)
    return by_letters[close[0]] if close else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", bare_name(name))
