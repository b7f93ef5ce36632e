"""A file's columns, and how a user's names, positions and ranges find them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from clickprep_core.errors import InputError
from preproc.features.recipe import ColumnList
from preproc.logs.column_kinds import ColumnSample

_USUAL_NAMES = {
    "label": re.compile(r"labels?()"),
    "numerical": re.compile(r"(?:i|int_|integer_feature_|num_|dense_)(\d{1,6})"),
    "categorical": re.compile(r"(?:c|cat_|categorical_feature_|sparse_)(\d{1,6})"),
}
OTHER_LABELS = ("click", "clicked", "is_click", "target", "y")
_INDEX_NAMES = re.compile(
    r"|id|index|row_?id|unnamed: \d+(\.\d+)*|\.\.\.\d+|__index_level_\d+__|__null_dask_index__|__index__"
)
_TYPED_NAME = re.compile(r"(.+):(token|float|token_seq|float_seq)", re.IGNORECASE)  # as in RecBole's files
_ROLES_OF_TYPES = {"token": "categorical", "float": "numerical"}


@dataclass(frozen=True)
class Table:
    """What roles are chosen from: a file's width, and its column names if it has any."""

    place: str
    width: int
    names: tuple[str, ...] | None
    keys: tuple[str, ...] = ()  # of its partition folders; as columns, they have the positions from `width`
    sample: Callable[[], Sequence[ColumnSample]] = field(default=tuple, compare=False)  # reads on request
    doubt: str | None = field(default=None, compare=False)  # the likely cause if columns are not found
    has_guessed_header: bool = field(default=False, compare=False)  # with no name that was looked for

    def name_of(self, position: int) -> str | int:
        if position >= self.width:
            return self.keys[position - self.width]
        return self.names[position] if self.names else position

    def positions(self, setting: str, columns: ColumnList) -> list[int]:
        """For names, positions and ranges of either, as a list or with commas."""
        if not isinstance(columns, str | int):
            return [position for item in columns for position in self.positions(setting, item)]
        if (found := self.find(columns)) is not None:
            return [found]
        items = [item for item in str(columns).split(",") if item.strip()]
        return [position for item in items for position in self._item(setting, item)]

    def find(self, column: str | int) -> int | None:
        """By exact name, by name in any letter case or without its type, by position, or by partition key."""
        text = str(column).strip()
        spellings = ((str, text), (str.lower, text.lower()), (bare_name, text.lower()))
        for spell, wanted in spellings if isinstance(column, str) else ():
            matches = [at for at, name in enumerate(self.names or ()) if spell(name) == wanted]
            if len(matches) > 1:
                raise InputError(f"{self.place}: several columns are named {text!r}; give a position instead")
            if matches:
                return matches[0]
        if re.fullmatch(r"[0-9]{1,9}", text):
            return int(text) if int(text) < self.width else None
        return next((at for at, key in enumerate(self.keys, self.width) if key.lower() == text.lower()), None)

    def _item(self, setting: str, item: str | int) -> Sequence[int]:
        if (position := self.find(item)) is not None:
            return [position]
        text = str(item).strip()
        for dash in re.finditer(r"-|\.\.", text):
            left, right = text[: dash.start()], text[dash.end() :]
            first, last = self.find(left), self.find(right) if right else self.width - 1
            if first is not None and last is not None and (between := self._numbered(left, right)):
                return between
            if first is not None and last is not None and first <= last:
                return range(first, last + 1)
        if self.doubt:
            raise InputError(self.doubt)
        known = f"its columns are {', '.join(self.names)}" if self.names else "it has no header"
        hint = "" if self.names or text[:1].isdigit() else "; if its first row is one, pass --header"
        keys = f"; its folders give {', '.join(self.keys)}" if self.keys else ""
        place = f"{self.place}: {setting}" if setting else self.place
        raise InputError(
            f"{place}: no column {item!r}; {known:.400}, at positions 0 to {self.width - 1}{keys}{hint}"
        )

    def _numbered(self, left: str, right: str) -> list[int]:
        """I1-I13 means those names, wherever they stand."""
        match = re.fullmatch(r"(\D+)(\d{1,4}) \1(\d{1,4})", f"{left} {right}", re.IGNORECASE)
        found = (
            [self.find(f"{match[1]}{n}") for n in range(int(match[2]), int(match[3]) + 1)] if match else []
        )
        return [position for position in found if position is not None]


def usual_role(name: str) -> tuple[str, int] | None:
    """The role and number of one of Criteo's usual column names."""
    for role, pattern in _USUAL_NAMES.items():
        if match := pattern.fullmatch(name.lower()):
            return role, int(match[1] or 0)
    return None


def is_index(name: str) -> bool:
    """Tell row numbers, as data frames leave them in a file."""
    return _INDEX_NAMES.fullmatch(name.lower()) is not None


def bare_name(name: str) -> str:
    """Lower the case and drop any type or comment mark: `# Price:float` gives `price`."""
    name = name.removeprefix("# ")
    match = _TYPED_NAME.fullmatch(name)
    return (match[1] if match else name).lower()


def declared_role(name: str) -> str | None:
    match = _TYPED_NAME.fullmatch(name)
    return _ROLES_OF_TYPES.get(match[2].lower()) if match else None


def is_label_name(name: str) -> bool:
    return bare_name(name) in ("label", "labels", *OTHER_LABELS)
