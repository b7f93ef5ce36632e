"""Cutting a batch into blocks, whose tokens get their keys from dictionaries that are converted once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.kernels.intrinsics import load8, load32, load64, store64
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.arrow_keys import fill_keys, keys_of
from clickprep_core.text.dialect import Columns
from clickprep_core.text.reader import Block
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import Findings, ValueRules, read_tokens
from preproc.work.sizing import cut_by_size

_BLOCK_BYTES = 8 << 20  # with all dictionaries spelled out
_SHORT_TOKEN_BYTES = 32  # a dictionary of such tokens is not worth sizing row by row


class Dictionaries:
    """Those of a batch's token columns, which all its blocks share."""

    def __init__(self, tokens: Sequence[pa.Array], rules: ValueRules) -> None:
        self._rules = rules
        self._values = {at: own.dictionary for at, own in enumerate(tokens) if _is_dictionary(own)}

    @cached_property
    def keys(self) -> tuple[dict[int, NDArray[np.int64]], NDArray[np.uint8]] | None:
        """By column, the keys of the entries, with the text that they point into. None if an entry is bad."""
        findings = Findings(rules=self._rules)
        strings = [read_tokens(values, findings) for values in self._values.values()]
        if findings.faults or not any(map(len, strings)):
            return None
        keys, text = keys_of(strings)
        ends = np.cumsum([len(own) for own in strings])
        return dict(zip(self._values, np.split(keys, ends[:-1]), strict=True)), text


@dataclass(frozen=True)
class DictionaryBlock(RawBlock):
    dictionaries: Dictionaries = field(kw_only=True)

    def as_block(self, columns: Columns) -> Block:
        values = len(self.arrays) - len(columns.tokens)
        if self.dictionaries.keys is None:
            return self.with_arrays(self.arrays, self.places).as_block(columns)
        tables, text = self.dictionaries.keys
        tokens, findings = self.arrays[values:], Findings(rules=self.rules)
        plain = {at: read_tokens(own, findings) for at, own in enumerate(tokens) if at not in tables}
        numbers = self.with_arrays(self.arrays[:values], self.places[:values])
        block = numbers.as_block(replace(columns, tokens=()))
        if findings.faults or block.faults:  # a bad row is shown with all its fields
            return self.with_arrays(self.arrays, self.places).as_block(columns)
        keys = np.empty((len(tokens), len(self)), np.int64)
        for at, table in tables.items():
            _look_up(table, tokens[at], keys[at])
        return replace(block, keys=keys, text=fill_keys(keys, text, plain) if plain else text)


def cut_batch(batch: pa.RecordBatch, most_rows: int) -> Iterator[pa.RecordBatch]:
    """Cut it into pieces that stay small even when their dictionaries are spelled out."""
    even_bytes, row_bytes = 0, np.zeros(len(batch), np.int64)
    for array in batch.columns:
        if not _is_dictionary(array):
            even_bytes += array.nbytes
            continue
        # Refuses an index that is out of range.
        pa.DictionaryArray.from_arrays(array.indices, array.dictionary)
        lengths = to_numpy(pc.binary_length(array.dictionary))
        if (longest := int(lengths.max(initial=0))) <= _SHORT_TOKEN_BYTES:
            even_bytes += (4 + longest) * len(array)
        else:
            row_bytes += lengths.take(to_numpy(array.indices), mode="clip")  # a null's index is anything
    for rows in cut_by_size(row_bytes + even_bytes // max(len(batch), 1), _BLOCK_BYTES, most_rows):
        yield batch[rows]


def _is_dictionary(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def _look_up(table: NDArray[np.int64], tokens: pa.DictionaryArray, keys: NDArray[np.int64]) -> None:
    if not len(table):
        keys[:] = 0
        return
    validity, indices = (np.frombuffer(own or b"", np.uint8) for own in tokens.buffers()[:2])
    # Read-only, or Numba would compile a kernel for each case.
    validity.flags.writeable = indices.flags.writeable = False
    _gather(table, indices, validity, tokens.offset, keys)


@kernel
def _gather(
    table: NDArray[Any], indices: NDArray[Any], validity: NDArray[Any], first: int, keys: NDArray[Any]
) -> None:
    """Look up the indices from `first` on. A null gets the key 0; without `validity` there are none."""
    for row in range(len(keys)):
        at = first + row
        mask = -((load8(validity, at >> 3) >> (at & 7)) & 1) if len(validity) else -1
        store64(keys, 8 * row, load64(table, 8 * (load32(indices, 4 * at) & mask)) & mask)
