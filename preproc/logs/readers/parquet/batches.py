"""Reading row groups with Arrow, as batches that fit in memory, with text as dictionaries where it is stored so.

A column chunk's stored size says little of its size in memory, as one bit can stand for a long token or a list's
element. So a batch's rows are chosen from the chunks' counts of values, and the lengths of their tokens.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clickprep_core.arrow_arrays import is_list, is_text, plain_array, plain_type
from preproc.logs.log import SAMPLED_ROWS
from preproc.logs.readers.parquet.file import Chunks, ParquetLog

_BATCH_BYTES = 16 << 20
_DICTIONARY_BYTES = 8 << 20  # for all columns together, as stored; Arrow holds several copies
# Data pages that take more than this for each value, besides their headers, hold tokens rather than indices.
_INDEX_BYTES, _HEADER_BYTES = 3, 4096
_VALUE_BYTES = {"INT64": 8, "DOUBLE": 8, "INT96": 8, "FIXED_LEN_BYTE_ARRAY": 32}  # in memory; others take 4
_LEVEL_BYTES = 4  # what Arrow holds for a list's element besides its value
_PROBE_ROWS = 256
_SAMPLE_GROWTH = 16
# Nothing says where in a chunk the long lists or texts lie. So a large one is read in steps that hold the longest.
_UNEVEN_ROWS, _LONG_TEXT_BYTES = 256, 64


def read_with_arrow(
    file: ParquetLog, groups: Sequence[int], names: Sequence[str], most_rows: int | None
) -> Iterator[pa.RecordBatch]:
    """Read the named columns. The row groups are not empty. `most_rows` is how many will be taken, if not all."""
    leaves = file.leaves_of(names)
    text_names = {field.name for field in file.schema if is_text(plain_type(field.type))}
    text_leaves = [leaf for leaf in leaves if file.leaf_paths[leaf][0] in text_names]
    for group in groups:
        yield from _read_group(file, group, leaves, text_leaves, (most_rows or sys.maxsize) <= SAMPLED_ROWS)


def first_batches(
    file: ParquetLog, groups: Sequence[int], leaves: Sequence[int], most_rows: int
) -> Iterator[pa.RecordBatch]:
    """Read a sample, of tokens whose lengths are not known: from one row on, each batch sizes the next."""
    for stored in file.batches(groups, leaves, 1):
        batch = pa.RecordBatch.from_arrays(list(map(plain_array, stored.columns)), stored.schema.names)
        fitting = len(batch) * _BATCH_BYTES // max(batch.get_total_buffer_size(), 1)
        file.set_batch_rows(max(min(fitting, _SAMPLE_GROWTH * len(batch), most_rows), 1))
        yield batch


def decoded_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Give the size of its values in memory, without their text."""
    return int(chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, 4))


def _read_group(
    file: ParquetLog, group: int, leaves: list[int], text_leaves: list[int], is_sample: bool
) -> Iterator[pa.RecordBatch]:
    rows, chunks = file.rows_in([group]), file.chunks(group, leaves)
    # For a sample, a dictionary is worth neither converting nor probing, unless lists can repeat its tokens.
    dictionaries = set() if is_sample else _fitting_dictionaries({leaf: chunks[leaf] for leaf in text_leaves})

    def size_of(leaf: int) -> int:
        chunk, is_nested = chunks[leaf], len(file.leaf_paths[leaf]) > 1
        size = decoded_bytes(chunk) + chunk.num_values * _LEVEL_BYTES * is_nested
        if chunk.physical_type == "BYTE_ARRAY" and leaf not in dictionaries:
            size += chunk.total_uncompressed_size
            if is_nested or not is_sample:
                size += _repeated_bytes(file, group, leaf, chunk, len(leaves))
        return int(size)

    sizes, most_rows = {leaf: size_of(leaf) for leaf in leaves}, _UNEVEN_ROWS if is_sample else rows
    large = [leaf for leaf in leaves if sizes[leaf] > 2 * _BATCH_BYTES]
    if any(len(file.leaf_paths[leaf]) > 1 or sizes[leaf] > _LONG_TEXT_BYTES * rows for leaf in large):
        # Every step would bring its own copy of the dictionaries, so the tokens are spelled out.
        spelled, dictionaries, most_rows = dictionaries, set(), _UNEVEN_ROWS
        sizes |= {leaf: size_of(leaf) for leaf in spelled}
    step = min(-(-rows // (1 + sum(sizes.values()) // _BATCH_BYTES)), most_rows)
    if is_sample:
        yield from first_batches(file, [group], leaves, step)
    else:
        yield from map(_with_int32_indices, file.batches([group], leaves, step, sorted(dictionaries)))


def _fitting_dictionaries(chunks: Chunks) -> set[int]:
    """Choose the chunks that hold only indices into their dictionary, from the smallest dictionary up."""
    sizes = {}
    for leaf, chunk in chunks.items():
        if _is_dictionary_encoded(chunk):
            # Some writers do not say where the dictionary page ends.
            first = chunk.dictionary_page_offset or chunk.data_page_offset
            data_bytes = chunk.total_compressed_size - (chunk.data_page_offset - first)
            if data_bytes <= _INDEX_BYTES * chunk.num_values + _HEADER_BYTES:
                sizes[leaf] = chunk.total_uncompressed_size - data_bytes
    chosen, room = set(), _DICTIONARY_BYTES
    for leaf in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[leaf]) >= 0:
            chosen.add(leaf)
    return chosen


def _is_dictionary_encoded(chunk: pq.ColumnChunkMetaData) -> bool:
    """At least in its first pages. Arrow makes no dictionary of a chunk that goes on in a delta encoding."""
    encodings = " ".join(chunk.encodings)
    return "DICTIONARY" in encodings and "DELTA" not in encodings


def _repeated_bytes(
    file: ParquetLog, group: int, leaf: int, chunk: pq.ColumnChunkMetaData, columns: int
) -> int:
    """Bound the text that a chunk stores once but gives many times: by its dictionary, or as shared prefixes."""
    is_dictionary = _is_dictionary_encoded(chunk)
    if not is_dictionary and "DELTA_BYTE_ARRAY" not in chunk.encodings:
        return 0
    if (most := chunk.num_values * chunk.total_uncompressed_size) <= _BATCH_BYTES // columns:
        return int(most)
    # The first batch with any value brings the whole dictionary page.
    for batch in file.batches([group], [leaf], _PROBE_ROWS, [leaf] if is_dictionary else []):
        values = batch.column(0)
        while is_list(values.type):
            values = values.flatten()
        values = values.dictionary if pa.types.is_dictionary(values.type) else values
        if not is_text(values.type):  # such as decimals
            break
        if len(values) > values.null_count:
            return int(chunk.num_values * pc.max(pc.binary_length(values.cast(pa.binary()))).as_py())
    return 0


def _with_int32_indices(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A file may ask for narrower ones, as those that pandas writes do."""
    arrays = [
        array.cast(pa.dictionary(pa.int32(), array.type.value_type))
        if pa.types.is_dictionary(array.type) and array.type.index_type != pa.int32()
        else array
        for array in batch.columns
    ]
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)


def joined(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Join small batches, as those of small row groups are, into ones of up to `most_rows`."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if held and (rows + len(batch) > most_rows or not batch.schema.equals(held[0].schema)):
            yield from _drained(held)
            rows = size = 0
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        del batch  # or it would stay while the next is read
        if 2 * rows > most_rows or 2 * size > _BATCH_BYTES:
            yield from _drained(held)
            rows = size = 0
    yield from _drained(held)


def _drained(held: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    batches = pa.Table.from_batches(held).combine_chunks().to_batches() if len(held) > 1 else list(held)
    held.clear()
    return batches
