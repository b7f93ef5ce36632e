"""Finding a dotted name inside a column: a struct's field, a map's value, or either in each item of a list.

A null parent gives a missing value. Fields match in any letter case, and a map's keys exactly.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import is_list, with_items
from preproc.logs.python_values import is_mixed


def find_parent(names: Sequence[str], name: str) -> Iterator[tuple[int, str]]:
    """Give the places of the names that `name` begins with, the longest first, each with what follows its dot."""
    for end in [len(name), *reversed([dot.start() for dot in re.finditer(r"\.", name)])]:
        for spell in (str, str.lower):
            yield from (
                (at, name[end + 1 :]) for at, own in enumerate(names) if spell(own) == spell(name[:end])
            )


def inside(array: pa.Array, name: str) -> pa.Array | None:
    """Give the named part, or None if the array's type has none. An empty name gives the array itself."""
    kind = array.type
    if not name:
        return array
    if pa.types.is_map(kind):
        key, _, rest = name.partition(".") if kind.item_type.num_fields else (name, "", "")
        with suppress(pa.ArrowException):  # the keys may be numbers
            return inside(pc.map_lookup(array, pa.array([key]).cast(kind.key_type)[0], "last"), rest)
    elif is_list(kind):
        return None if (items := inside(array.flatten(), name)) is None else with_items(array, items)
    elif pa.types.is_struct(kind) and not is_mixed(kind):
        parts = (inside(array.flatten()[at], rest) for at, rest in find_parent([f.name for f in kind], name))
        return next((part for part in parts if part is not None), None)
    return None


def field_names(fields: Iterable[tuple[str, pa.DataType]]) -> Iterator[str]:
    """Give the dotted name of every innermost field of the structs among these."""
    for name, kind in fields:
        kind = kind.value_type if is_list(kind) else kind
        if pa.types.is_struct(kind) and not is_mixed(kind):
            for field in kind:
                path = f"{name}.{field.name}"
                yield from list(field_names([(path, field.type)])) or [path]


def as_object(value: Any) -> Mapping[Any, Any] | None:
    """Give a Python value that has parts as a mapping of them. A list of objects has a list for each key."""
    if isinstance(value, Mapping):
        return value
    if not isinstance(value, list | tuple):
        return None
    if all(item is None or isinstance(item, Mapping) for item in value):
        keys = dict.fromkeys(key for item in value for key in item or ())
        return {key: [(item or {}).get(key) for item in value] for key in keys}
    is_map = all(type(item) is tuple and len(item) == 2 for item in value)  # as Arrow gives one
    return dict(value) if is_map else None
