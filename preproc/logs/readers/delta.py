"""A Parquet file as a part of its Delta table, with the table's columns in place of its own."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from clickprep_core.arrow_arrays import plain_type
from clickprep_core.errors import InputError
from preproc.logs.discovery.lakes import DeltaFile
from preproc.logs.header import ColumnSample, Header
from preproc.logs.log import Shard, with_constants
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.base import LogFile
from preproc.logs.readers.parquet.reader import ParquetReader, sample_of


@dataclass(frozen=True)
class DeltaReader(ParquetReader):
    """`column_names` are those that the file stores the table's columns under."""

    table_names: tuple[str, ...]
    # The values that the file does not hold: its partition's, and null for columns that were added later.
    # They are a row in Arrow's stream format, as hex digits, since a receipt holds only plain data.
    constant_row: str
    version: int = field(repr=False)  # the rows do not depend on it

    @property
    def outer_names(self) -> tuple[str, ...]:
        return self.table_names

    def describe(self) -> str:
        return f"a Delta table's version {self.version}"

    def stored_arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        row = pa.ipc.open_stream(bytes.fromhex(self.constant_row)).read_all()
        constants = {self.names.index(name): row[name][0] for name in row.column_names}
        stored = [at for at in positions if at not in constants]
        # If only constants are wanted, any stored column tells how many rows there are.
        stored = stored or [min(set(range(len(self.table_names))) - constants.keys())]
        blocks = super().stored_arrays(shard, stored)
        return with_constants(blocks, shard.log, positions, constants)


def in_delta_table(file: LogFile, part: DeltaFile) -> LogFile:
    reader, columns = file.log.reader, list(part.schema)
    if not isinstance(reader, ParquetReader):
        raise InputError(f"{file.header.place}: is damaged: a Delta table's files are Parquet")
    own = {name.lower(): at for at, name in enumerate(reader.names)}  # Delta's names have no letter case
    places = [
        None if each.name in part.values else own.get(part.stored_name(each).lower()) for each in columns
    ]
    constants = {
        at: pa.array([part.values.get(each.name)], plain_type(each.type))
        for at, each in enumerate(columns)
        if places[at] is None
    }

    def sample(positions: Sequence[int]) -> list[ColumnSample]:
        stored = iter(file.header.sample([place for at in positions if (place := places[at]) is not None]))
        return [sample_of(constants[at]) if at in constants else next(stored) for at in positions]

    names = tuple(part.schema.names)
    row = _as_hex(pa.table({names[at]: value for at, value in constants.items()}))
    stored_names = tuple("" if at is None else reader.names[at] for at in places)
    table_reader = DeltaReader(
        stored_names, reader.row_groups, names, row, part.version, footer_bytes=reader.footer_bytes
    )
    return replace(
        file,
        header=Header.of(file.header.place, len(names), names, sampler=sample),
        log=replace(file.log, reader=table_reader),
        types=[constants[at].type if place is None else file.types[place] for at, place in enumerate(places)],
    )


def _as_hex(table: pa.Table) -> str:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return bytes(stream.getvalue()).hex()
