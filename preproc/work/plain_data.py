"""Tasks' results as JSON. Loading makes only containers, arrays and our own records, so it runs no foreign code.

The document is a list of nodes, each a kind and its items. An item is a JSON scalar, or `[n]` for an earlier
node: what many parts of a result share is stored once.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import astuple, fields, is_dataclass, replace
from enum import Enum
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, structs

from clickprep_core.location import Location
from clickprep_core.tasks import SharedItems

_PACKAGES = ("clickprep_core.", "preproc.", "transcode.")
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, SharedItems)}


def dumps(value: Any) -> bytes:
    nodes: list[list[Any]] = []
    seen: dict[int, tuple[Any, list[int]]] = {}  # holding each object keeps its id from being used again

    def item(own: Any) -> Any:
        if isinstance(own, np.generic):
            return own.item()
        if own is None or type(own) in (bool, int, float, str):
            return own
        if id(own) not in seen:
            kind, parts = _take_apart(own)
            nodes.append([kind, *map(item, parts)])
            seen[id(own)] = own, [len(nodes) - 1]
        return seen[id(own)][1]

    item([value])
    return json.dumps(nodes, separators=(",", ":")).encode()


def loads(document: bytes) -> Any:
    """Raise ValueError for anything that `dumps` did not make."""
    values: list[Any] = []
    try:
        for kind, *items in json.loads(document):
            values.append(_build(kind, [values[own[0]] if type(own) is list else own for own in items]))
        return values[-1][0]
    except (TypeError, LookupError, ImportError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(error) from None


def _take_apart(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if kind in _SEQUENCES.values():
        return kind.__name__, value
    match value:
        case Counter():
            return "counter", [dict(value)]
        case dict():
            return "dict", [*value, *value.values()]
        case Path():
            return "path", [str(value)]
        case range():
            return "range", [value.start, value.stop]
        case Fraction():
            return "fraction", value.as_integer_ratio()
        case np.ndarray():
            return "array", [value.dtype.name, value.shape, *value.reshape(-1).tolist()]
        case Location():  # a result only names its logs, so it need not hold their secrets
            value = astuple(replace(value, login="", query=""))
        case Enum():
            value = [value.value]
        case Struct():
            value = structs.astuple(value)
        case _ if is_dataclass(value):
            value = [getattr(value, field.name) for field in fields(value)]
        case _ if not hasattr(value, "_fields"):
            raise TypeError(f"a task's result cannot hold a {kind.__name__}")
    return f"{kind.__module__}:{kind.__name__}", value


def _build(kind: str, parts: list[Any]) -> Any:
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](parts)
    match kind:
        case "dict":
            return dict(zip(parts, parts[len(parts) // 2 :], strict=False))
        case "counter":
            return Counter(*parts)
        case "path":
            return Path(*parts)
        case "range":
            return range(*parts)
        case "fraction":
            return Fraction(*parts)
        case "array":
            return np.array(parts[2:], parts[0]).reshape(parts[1])
    module, _, name = kind.partition(":")
    record: Any = getattr(import_module(module), name) if module.startswith(_PACKAGES) else None
    if isinstance(record, type) and record.__module__ == module:
        if is_dataclass(record):
            return record(**{field.name: part for field, part in zip(fields(record), parts, strict=True)})
        if issubclass(record, Enum | Struct | tuple):
            return record(*parts)
    raise ValueError(f"{kind} is not one of our records")
