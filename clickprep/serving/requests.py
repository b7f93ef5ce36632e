"""Reading requests: a row's values, or a block of rows, with the columns of their side tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import pyarrow as pa

from clickprep.serving.keys import ABSENT, Keys
from clickprep_core.arrow_arrays import plain_array
from clickprep_core.errors import InputError
from preproc.features.feature import CROSS_SEPARATOR
from preproc.features.joined_rows import JoinedRows
from preproc.features.plan import FeaturePlan
from preproc.features.steps.reading import Token
from preproc.logs.header import Column
from preproc.logs.nested import find_parent, inside
from preproc.logs.python_values import column_of
from preproc.logs.tables import is_table, reading_table, stream_of
from preproc.logs.values import Findings
from preproc.lookup.keyed_rows import KeyedRows

Pick = Callable[[Sequence[Any]], Any]  # takes something from a row's values


@dataclass(frozen=True)
class Requests:
    """A row's values are one for each of the keys' columns."""

    plan: FeaturePlan
    keys: Keys
    tables: Mapping[str, KeyedRows]

    def joined(self, values: Sequence[Any]) -> Sequence[Any]:
        """Fill in the columns of tables that one row does not send."""
        if not self._joins:
            return values
        values = list(values)
        for table, key_of, places in self._joins:
            if wanted := [(at, column) for at, column in places if values[at] is ABSENT]:
                start, stop = table.rows_of(key_of(values))
                for at, column in wanted:
                    values[at] = table.cell(column, stop - 1) if start < stop else None
        return values

    def read(self, rows: Any) -> tuple[JoinedRows, dict[str, Sequence[Any]]]:
        """Take a table or a list of rows. Also gives the lists that they send in place of a past, by feature."""
        size, columns = self._of_table(rows) if is_table(rows) else self._of_rows(rows)
        return self.joined_rows(size, columns)

    def joined_rows(
        self, size: int, columns: dict[Column, Any]
    ) -> tuple[JoinedRows, dict[str, Sequence[Any]]]:
        """Do as `read` does, for Arrow arrays or sequences of values."""
        columns = {name: _whole(own) for name, own in columns.items()}
        lists = {name: columns.pop(name) for name in self.keys.past_names if name in columns}
        arrays = {name: own if isinstance(own, pa.Array) else column_of(own) for name, own in columns.items()}
        sent = {name: own.to_pylist() if isinstance(own, pa.Array) else own for name, own in lists.items()}
        return JoinedRows(self.plan, self.tables, size, arrays, self.plan.rules), sent

    def pick(self, columns: Sequence[Column]) -> Pick:
        """Give one column's value, or a tuple of several."""
        return itemgetter(*map(self.keys.columns.index, columns))

    def key(self, columns: Sequence[Column]) -> Pick:
        pick, findings = self.pick(columns), Findings(" and ".join(map(str, columns)), self.plan.rules)
        read = cross_of if columns[1:] else Token().apply_one
        return lambda values: read(pick(values), findings)

    @cached_property
    def _joins(self) -> list[tuple[KeyedRows, Pick, list[tuple[int, str]]]]:
        columns = list(enumerate(self.keys.columns))
        return [
            (self.tables[join.name], self.key(join.keys), places)
            for join in self.plan.joins
            if (places := [(at, str(column)) for at, column in columns if column in join.columns])
        ]

    def columns_of(self, table: Any) -> tuple[int, list[tuple[str, Any]]]:
        """Give a table's size, and its columns with their names, the nested ones included."""
        if not isinstance(table, pa.Table | pa.RecordBatch):
            with reading_table("the table"):
                table = stream_of(table).read_all()
        return len(table), [
            *zip(table.schema.names, table.columns, strict=True),
            *self._nested_in(table).items(),
        ]

    def _of_table(self, table: Any) -> tuple[int, dict[Column, Any]]:
        size, columns = self.columns_of(table)
        places = zip(self.keys.columns, self.keys.columns_among([name for name, _ in columns]), strict=True)
        return size, {column: columns[at][1] for column, at in places if at is not ABSENT}

    def _of_rows(self, rows: Iterable[Any]) -> tuple[int, dict[Column, Any]]:
        values: list[Sequence[Any]] = []
        joined = [at for _, _, places in self._joins for at, _ in places]
        try:
            for row in rows:
                values.append(self.keys.values_of(row))
            if any(own[at] is not ABSENT for own in values for at in joined):  # else whole columns are joined
                unjoined, values = values, []
                values.extend(map(self.joined, unjoined))
        except InputError as error:
            raise InputError(f"row {len(values)}: {error}") from None
        columns = dict(zip(self.keys.columns, zip(*values, strict=True), strict=False))
        unsent = [name for name in self.plan.join_of if not values or columns.get(name, [None])[0] is ABSENT]
        return len(values), {name: columns.get(name, ()) for name in self.keys.columns if name not in unsent}

    def _nested_in(self, table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
        found: dict[str, pa.Array] = {}
        for name in (each for each in self.keys.columns if isinstance(each, str) and "." in each):
            for at, rest in find_parent(table.schema.names, name):
                if not rest:
                    break
                if (part := inside(_whole(table.column(at)), rest)) is not None:
                    found.setdefault(name, part)
        return found


def _whole(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(list(map(plain_array, chunks)))


def cross_of(values: Sequence[Any], findings: Findings) -> str | None:
    tokens = [Token().apply_one(value, findings) for value in values]
    return None if None in tokens else CROSS_SEPARATOR.join(tokens)
