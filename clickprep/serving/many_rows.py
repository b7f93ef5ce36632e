"""Encoding a batch through the steps' `apply`, from a table or from a list of rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickprep.serving.keys import ABSENT, Keys
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Dialect
from preproc.features.feature import CROSS_SEPARATOR, Feature
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Findings, Kind, Step
from preproc.features.steps.reading import Token
from preproc.features.steps.scalars import UNFIT_FOR_ARROW, read_column
from preproc.logs.tables import stream_of
from preproc.logs.values import plain_array
from transcode.batch import Batch

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_Column: TypeAlias = pa.Array | Sequence[Any]


class BatchEncoder:
    def __init__(self, plan: FeaturePlan, keys: Keys, dialect: Dialect | None) -> None:
        self._plan, self._keys, self._dialect = plan, keys, dialect

    def encode_table(self, table: Any) -> Batch:
        try:
            if not isinstance(table, pa.Table | pa.RecordBatch):
                table = stream_of(table).read_all()
        except (pa.ArrowException, OverflowError) as error:
            if type(table).__module__.startswith("pandas"):  # its columns of objects may mix types
                return self.encode_rows(table.to_dict("records"))
            raise InputError(f"the table cannot be read through Arrow: {error}") from None
        while self._keys.is_nested and any(map(pa.types.is_struct, table.schema.types)):
            table = pa.table(table).flatten()
        places = self._keys.columns_among(table.schema.names)
        columns = [pa.nulls(len(table)) if at is ABSENT else _whole(table.column(at)) for at in places]
        return self._encode(columns, len(table))

    def encode_rows(self, rows: Iterable[Any]) -> Batch:
        values: list[Sequence[Any]] = []
        try:
            for row in rows:
                values.append(self._keys.values_of(row))
        except InputError as error:
            raise InputError(f"row {len(values)}: {error}") from None
        return self._encode(list(zip(*values, strict=True)) or [()] * len(self._keys.columns), len(values))

    def _encode(self, columns: Sequence[_Column], rows: int) -> Batch:
        by_name = dict(zip(self._keys.columns, columns, strict=True))
        faults: dict[int, str] = {}
        values = {feature.name: np.zeros(rows) for feature in self._plan.labels}
        for feature in (*self._plan.dense, *self._plan.categorical):
            findings = Findings(feature.name, self._dialect, faults)
            values[feature.name] = _run(feature, [by_name[column] for column in feature.columns], findings)
        if faults:
            raise InputError(f"row {min(faults)}: {faults[min(faults)]}")
        return self._plan.batch(values, rows)


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column if column.type in _ARROW_TYPES.values() else plain_array(column)


def _run(feature: Feature, columns: Sequence[_Column], findings: Findings) -> Any:
    if len(columns) == 1:
        return feature.go_on(_read(feature.steps[0], columns[0], findings), 1, findings)
    tokens = [_read(Token(), column, findings) for column in columns]
    return feature.go_on(pc.binary_join_element_wise(*tokens, CROSS_SEPARATOR), 0, findings)


def _read(step: Step, column: _Column, findings: Findings) -> Any:
    """Run a first step. Python values that make no one Arrow array go through it one by one."""
    if isinstance(column, pa.Array):
        return read_column(step, column, findings)
    if (kind := _arrow_type(column)) is not None:
        with suppress(*UNFIT_FOR_ARROW):  # an InputError too, which then comes again with its row
            return read_column(step, pa.array(column, kind), findings)
    values = []
    for row, value in enumerate(column):
        try:
            values.append(step.apply_one(value, findings))
        except InputError as error:
            findings.faults.setdefault(row, str(error))
            values.append(step.apply_one(None, findings))
    if step.reads_numbers:
        return np.array(values, np.float64)
    return pa.array(values, pa.list_(pa.string()) if step.kinds[Kind.COLUMN] == Kind.LIST else pa.string())


def _arrow_type(values: Sequence[Any]) -> pa.DataType | None:
    """Find the type that all values have. Arrow's own guess would take text among lists for its letters."""
    types = set(map(type, values)) - {NoneType}
    if types == {list}:
        item = _arrow_type(list(chain.from_iterable(filter(None, values))))
        return None if item is None else pa.list_(item)
    return None if len(types) > 1 else _ARROW_TYPES.get(next(iter(types), str))
