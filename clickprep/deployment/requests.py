"""The JSON of a request, and the limits that bound its time and memory."""

from __future__ import annotations

import json
from typing import Any

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size

MOST_BYTES = 4_000_000
MOST_ROWS = 10_000
MOST_DEPTH = 10  # of objects and arrays, the request's own included
MOST_KEYS = 10_000  # different ones; each is matched to the columns
MOST_CELLS = 2_000_000  # in all; a list of objects counts as a table with a column for each of its keys
MOST_REPEATED_BYTES = 32_000_000  # of `shared`, counted once for each row
_FORM = 'send {"shared": {...}, "rows": [{...}, ...]}'
_TOO_DEEP = f"the request is nested deeper than the limit of {MOST_DEPTH} levels"
_CONTAINERS = {dict, list}


class TooLargeError(InputError):
    """A request that is beyond a limit."""


def require_size(size: int) -> None:
    if size > MOST_BYTES:
        raise TooLargeError(f"the request is over the limit of {format_size(MOST_BYTES)}")


def parse_request(body: bytes | str) -> tuple[Any, dict[str, Any]]:
    """Give the rows, which may be an object of columns, and what they share."""
    require_size(len(body))
    try:
        request = json.loads(body)
    except RecursionError:
        raise TooLargeError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"the request is not JSON: {error}") from None
    if not isinstance(request, dict) or not isinstance(rows := request.get("rows"), list | dict):
        raise InputError(f"the request has no list of rows; {_FORM}")
    _require_bounded_shape(request)
    if unknown := request.keys() - {"rows", "shared"}:
        raise InputError(f"the request has the unknown key {min(unknown)!r:.80}; {_FORM}")
    shared = {} if request.get("shared") is None else request["shared"]
    if (count := _row_count(rows)) > MOST_ROWS:
        raise TooLargeError(f"the request has {count:,} rows, and the limit is {MOST_ROWS:,}")
    if count * len(json.dumps(shared)) > MOST_REPEATED_BYTES:
        limit = format_size(MOST_REPEATED_BYTES)
        raise TooLargeError(f"shared, counted once for each of {count:,} rows, is over the limit of {limit}")
    return rows, shared


def _row_count(rows: Any) -> int:
    if isinstance(rows, dict):
        return max(map(_row_count, rows.values()), default=1)
    return len(rows) if isinstance(rows, list) else 1


def _require_bounded_shape(request: dict[str, Any]) -> None:
    """Check the limits on depth, keys and cells, one level of nesting at a time."""
    level: list[Any] = [request]
    keys, cells = set[str](), 0
    for _ in range(MOST_DEPTH):
        keys.update(*(own for own in level if type(own) is dict))
        for items in (own for own in level if type(own) is list):
            cells += len(items) * len(set().union(*(item for item in items if type(item) is dict)))
        children = (own.values() if type(own) is dict else own for own in level)
        level = [child for own in children for child in own if type(child) in _CONTAINERS]
    if level:
        raise TooLargeError(_TOO_DEEP)
    if len(keys) > MOST_KEYS:
        raise TooLargeError(f"the request has {len(keys):,} different keys, and the limit is {MOST_KEYS:,}")
    if cells > MOST_CELLS:
        raise TooLargeError(
            f"the request's lists of objects have {cells:,} cells, and the limit is {MOST_CELLS:,}"
        )
