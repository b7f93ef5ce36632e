"""`frequency_limit` and `max_cardinality`: one number, or a list such as `15,user_id:3`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import require_known

_LOWEST = {"frequency_limit": 0, "max_cardinality": 1}


@dataclass(frozen=True)
class TokenLimit:
    """Tokens seen `min_count` times get ids from 1, by count descending, then by bytes ascending."""

    min_count: int
    max_tokens: int | None = None  # only this many of the top ranks are kept

    @classmethod
    def of(cls, frequency_limit: int | None, max_cardinality: int | None) -> TokenLimit:
        return cls(frequency_limit or 1, None if max_cardinality is None else max_cardinality - 1)


def parse_limits(name: str, setting: int | str | None) -> dict[str | None, int]:
    """Give the limits by column. The key None has the limit of all other columns."""
    values: dict[str | None, int] = {}
    for part in str(setting).split(",") if setting is not None else ():
        match = re.fullmatch(r"\s*(?:(.*\S)\s*:\s*)?(\d{1,18})\s*", part)
        if match is None or int(match[2]) < _LOWEST[name] or match[1] in values:
            raise InputError(
                f"{name}: {setting!r} is not a whole number from {_LOWEST[name]}, or a list like 15,14:3 or "
                "15,user_id:3 (15 for all, but 3 for field 14 or for user_id)"
            )
        values[match[1]] = int(match[2])
    return values


def limits_by_name(
    name: str, setting: int | str | None, aliases: Sequence[Sequence[str]]
) -> list[int | None]:
    """A value for each vocabulary, given the names that each goes by. An earlier name wins over a later one."""
    values = parse_limits(name, setting)
    limits = [values.get(None)] * len(aliases)
    lowered = [[alias.lower() for alias in own] for own in aliases]
    for key in filter(None, values):
        found = [(own.index(key.lower()), at) for at, own in enumerate(lowered) if key.lower() in own]
        if not found:
            with errors_in(name):
                require_known([key], [own[-1] for own in aliases], "token column")
        limits[min(found)[1]] = values[key]
    return limits


def limits_by_field(
    name: str, setting: int | str | None, first_field: int, columns: Sequence[str | int]
) -> list[int | None]:
    """A value for each token column. Fields are numbered in the order label, dense, tokens."""
    fields = range(first_field, first_field + len(columns))
    for key in filter(None, parse_limits(name, setting)):
        number = key.removeprefix("_c")
        if number.isdecimal() and int(number) not in fields and key not in columns:
            raise InputError(
                f"{name}: field {int(number)} holds no tokens; those are {fields.start} to {fields.stop - 1}"
            )
    aliases = [
        [str(field), f"_c{field}", column if isinstance(column, str) else str(field)]
        for field, column in zip(fields, columns, strict=True)
    ]
    # A field's number may have leading zeros, as in 15,014:3.
    unpadded = None if setting is None else re.sub(r"(^|,)(\s*(?:_c)?)0+(?=\d+\s*:)", r"\1\2", str(setting))
    return limits_by_name(name, unpadded, aliases)
