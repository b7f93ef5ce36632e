"""Reading the rows in a byte range of a CSV file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from clickprep_core.text.faults import Fault, decimal_hint
from clickprep_core.text.reader import Block, lines_before, read_blocks
from transcode.batch import Batch, Schema
from transcode.formats import base
from transcode.formats.csv_file import CsvFile
from transcode.formats.csv_kernels import ID_LIMIT, narrow


@dataclass(frozen=True)
class Segment:
    """The lines that begin in bytes [start, stop) of a file."""

    file: CsvFile
    start: int = 0
    stop: int | None = None

    def blocks(self, schema: Schema) -> Iterator[Block]:
        """Read the features of `schema`, in its order, into each block's `labels`."""
        # The reader's rule for labels is the one for every feature here: a number, true or false, never missing.
        names = {self.file.positions[name]: name for name in base.feature_names(schema)}
        columns = Columns(labels=tuple(names), binary_labels=False)
        for block in read_blocks(self.file.source, self.file.dialect, columns, self.start, self.stop):
            for fault in block.faults:
                raise InputError(f"{self.place(fault.line)}: {self._reason(fault, names)}")
            yield block

    def batch(self, block: Block, schema: Schema) -> Batch:
        labels, numbers = len(schema.labels), len(schema.labels) + len(schema.dense)
        id_type = np.int32 if all(slot.cardinality <= 2**31 for slot in schema.slots) else np.int64
        floats = np.empty((len(block), len(base.float_names(schema))), np.float32)
        ids = np.empty((len(schema.slots), len(block)), id_type)
        limits = np.array([min(slot.cardinality, ID_LIMIT) for slot in schema.slots], np.float64)
        row, column = narrow(block.labels, limits, floats, ids)
        if row < len(block):
            cause = _misfit_cause(float(block.labels[row, column]), schema, column)
            raise InputError(f"{self.place(block.lines[row])}: {cause}")
        weights = None if schema.weight is None else floats[:, numbers].copy()
        return Batch(floats[:, :labels].copy(), floats[:, labels:numbers].copy(), tuple(ids), weights)

    def place(self, line: int) -> str:
        return f"{self.file.source.name}:{line + lines_before(self.file.source, self.start)}"

    def _reason(self, fault: Fault, names: dict[int, str]) -> str:
        if fault.bad_label is None:
            return fault.reason
        position, field = fault.bad_label
        if not field:
            return f"{names[position]} is empty; a transcoded dataset has no missing values"
        hint = decimal_hint(field, self.file.dialect.decimal)
        return f"{names[position]} holds {field[:40]!r}, which is not a finite number{hint}"


def _misfit_cause(value: float, schema: Schema, column: int) -> str:
    name = base.feature_names(schema)[column]
    slot = next((slot for slot in schema.slots if slot.name == name), None)
    if slot is None:
        return f"{name} holds {value}, which is beyond float32"
    if not value.is_integer():
        return f"{name} holds {value}, but an id is a whole number"
    if value >= ID_LIMIT:
        return f"{name} holds an id of 2^53 or more; encode raw tokens with `clickprep prepare`"
    return base.outside_cause(slot, int(value))
