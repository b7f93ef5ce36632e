"""Encoding the candidates of one request. Features of what they share, such as the user, are computed once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep.serving.encoders import BatchEncoder, RowEncoder
from clickprep.serving.keys import ABSENT
from clickprep.serving.requests import Requests
from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.errors import InputError, errors_in
from preproc.logs.python_values import column_of
from preproc.logs.tables import is_table
from transcode.batch import Batch

_Values = dict[Hashable, Any]  # by key
_Columns = list[tuple[Any, Any]]  # each one's key and values; a table may have a name twice


@dataclass(frozen=True)
class CandidateEncoder:
    """Gives the batch of the rows `shared | candidate`."""

    requests: Requests
    row: RowEncoder
    batch: BatchEncoder

    def encode(self, candidates: Any, shared: Any) -> Batch:
        keys = self.requests.keys
        if not isinstance(shared, Mapping):
            raise InputError(f"shared is a dict of values by column, not of the type {type(shared).__name__}")
        shared = {key: value for key, value in shared.items() if keys.matters(key)}
        if is_table(candidates):
            return self._of_columns(*self.requests.columns_of(candidates), shared, is_table=True)
        if isinstance(candidates, Mapping):
            return self._of_dict(candidates, shared)
        if len(candidates) > 1 and self._are_alike(candidates):
            columns = [(key, list(map(itemgetter(key), candidates))) for key in candidates[0]]
            return self._of_columns(len(candidates), columns, shared, is_table=False)
        if shared and not all(isinstance(row, Mapping) for row in candidates):
            raise InputError("beside shared, each candidate is a dict of values by column")
        rows = [self._merged(shared, row) for row in candidates] if shared else candidates
        if len(rows) != 1:
            return self.batch.encode(rows)
        with errors_in("row 0"):
            return self.row.encode(rows[0])

    def _merged(self, shared: _Values, row: Mapping[Any, Any]) -> _Values:
        own = self.requests.keys.flattened(row)
        return self._left_of(shared, [*row, *own]) | own

    def _left_of(self, shared: _Values, given: Iterable[Hashable]) -> _Values:
        """Give the shared values, flattened, that the candidates' keys do not replace in any spelling."""
        keys = self.requests.keys
        taken = set(map(keys.identity_of, given))

        def left(values: _Values) -> _Values:
            return {key: value for key, value in values.items() if keys.identity_of(key) not in taken}

        return left(keys.flattened(left(shared)))

    def _are_alike(self, rows: Any) -> bool:
        """Whether all are dicts with the same keys, of which none is the parent of a nested column."""
        if set(map(type, rows)) != {dict}:
            return False
        first = rows[0].keys()
        return not any(map(self.requests.keys.is_parent, first)) and all(row.keys() == first for row in rows)

    def _of_dict(self, candidates: Mapping[Any, Any], shared: _Values) -> Batch:
        """It holds columns if all its values are sequences, and is otherwise a single candidate."""
        given = self.requests.keys.flattened(candidates)
        single = [key for key, values in given.items() if not _is_column(values)]
        if single or not given:
            with errors_in(f"one candidate, as {single[0]!r:.60} is no column" if single else "row 0"):
                return self.row.encode(self._merged(shared, candidates))
        size, *others = {len(values) for values in given.values()}
        if others:
            lengths = ", ".join(f"{key} has {len(values):,}" for key, values in given.items())
            raise InputError(f"the columns differ in length: {lengths:.400}")
        return self._of_columns(size, list(given.items()), self._left_of(shared, candidates), is_table=True)

    def _of_columns(self, size: int, given: _Columns, shared: _Values, is_table: bool) -> Batch:
        keys, plan, by_key = self.requests.keys, self.requests.plan, dict(given)
        shared = self._left_of(shared, by_key)
        names = [*shared, *(key for key, _ in given)]
        sources = keys.columns_among(names) if is_table else keys.places_of(names)
        sent = {
            column: names[at] for column, at in zip(keys.columns, sources, strict=True) if at is not ABSENT
        }
        columns = {column: _as_column(by_key[key]) for column, key in sent.items() if key in by_key}
        constants = {column: shared[key] for column, key in sent.items() if column not in columns}
        varying, read = keys.features_reading(frozenset(columns), frozenset(sent))
        names_of_varying = {feature.name for feature in varying}
        constant = [each for each in (*plan.dense, *plan.categorical) if each.name not in names_of_varying]
        with errors_in("shared"):
            values = self.row.repeated(keys.values_by_column(constants), constant, size)
        for column in read - columns.keys():
            if column in keys.past_names:
                columns[column] = [constants.get(column, ABSENT)] * size
            elif column in constants or column not in plan.join_of:
                columns[column] = column_of([constants.get(column)]).take(to_arrow(np.zeros(size, np.int32)))
        return self.batch.finish(*self.requests.joined_rows(size, columns), varying, values)


def _is_column(values: Any) -> bool:
    return isinstance(values, list | tuple | pa.Array | pa.ChunkedArray) or bool(
        hasattr(values, "__array__") and getattr(values, "shape", ())
    )


def _as_column(values: Iterable[Any]) -> Any:
    """Give an Arrow array, or Python's values. A pandas series counts by position, not by its index."""
    if hasattr(values, "to_arrow"):  # a Polars series
        return values.to_arrow()
    return values if isinstance(values, list | pa.Array | pa.ChunkedArray) else list(values)
