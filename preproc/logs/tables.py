"""Tables as inputs. Each is streamed to a Parquet file, so that it gives the bytes of the same rows in one."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clickprep_core.errors import InputError

_GROUP_BYTES = 32 << 20


def is_table(value: Any) -> bool:
    """Arrow's stream interface, or a pandas frame from before it."""
    return hasattr(value, "__arrow_c_stream__") or type(value).__module__.startswith("pandas.core.frame")


@dataclass
class Spool:
    folder: Path
    digests: dict[str, str] = field(default_factory=dict)  # of each file's content, by its path

    def add(self, table: Any) -> str:
        """Save a table, and return the file's path."""
        import pyarrow as pa
        import xxhash

        self.folder.mkdir(parents=True, exist_ok=True)
        path, digest = self.folder / f"table-{len(self.digests) + 1}", xxhash.xxh3_128()
        try:
            _write(stream_of(table), path)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InputError(f"{path}: cannot be read through Arrow: {error}") from None
        with path.open("rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
        self.digests[str(path)] = digest.hexdigest()
        return str(path)


@contextmanager
def spooling(folder: Path) -> Iterator[Spool]:
    """Leave nothing behind, and call the files `table-1` and so on in messages."""
    spool, new_parents = Spool(folder), [parent for parent in folder.parents if not parent.exists()]
    try:
        yield spool
    except InputError as error:
        if f"{folder}/" not in str(error):
            raise
        raise InputError(str(error).replace(f"{folder}/", "")) from None
    finally:
        if spool.digests or folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
            for parent in new_parents:
                with suppress(OSError):
                    parent.rmdir()


def stream_of(table: Any) -> Any:
    import pyarrow as pa

    if hasattr(table, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(table)
    return pa.Table.from_pandas(table).to_reader()


def _write(stream: Any, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from preproc.logs.values import plain_type

    schema = pa.schema([field.with_type(plain_type(field.type)) for field in stream.schema])
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        held, size = [], 0
        for batch in stream:
            step = max(len(batch) * _GROUP_BYTES // max(batch.nbytes, 1), 1)
            for start in range(0, len(batch), step):
                held.append(pa.Table.from_batches([batch[start : start + step]]).cast(schema))
                size += held[-1].nbytes
                if size >= _GROUP_BYTES // 2:
                    writer.write_table(pa.concat_tables(held))
                    held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))
