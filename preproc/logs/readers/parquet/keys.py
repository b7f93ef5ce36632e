"""Blocks whose keys are made straight from text as it is stored: from views, or by way of a dictionary's keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import is_null, to_numpy
from clickprep_core.kernels.intrinsics import load8, load32, load64, store64
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.arrow_keys import fill_keys, keys_of
from clickprep_core.text.dialect import MAX_LINE_BYTES, Columns
from clickprep_core.text.reader import Block
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.parquet.views import Views, is_view, without_views
from preproc.logs.token_spelling import has_unusual_key
from preproc.logs.values import Findings, ValueRules, read_tokens


def plain_block(block: RawBlock) -> RawBlock:
    return block.with_arrays(list(map(without_views, block.arrays)), block.places)


class BlockMaker:
    """Does as `RawBlock.as_block` does. It keeps the keys of the last dictionaries, which many blocks share."""

    def __init__(self, columns: Columns, rules: ValueRules) -> None:
        self._columns, self._rules = columns, rules
        self._dictionaries: dict[int, pa.Array] = {}
        self._tables: dict[int, NDArray[np.int64]] = {}  # none if an entry is bad
        self._text = np.empty(0, np.uint8)

    def block_of(self, stored: RawBlock) -> Block:
        columns, count = self._columns, len(stored.arrays) - len(self._columns.tokens)
        if not columns.signed_labels:
            values = plain_block(stored.with_arrays(stored.arrays[:count], stored.places[:count]))
            block, findings = values.as_block(replace(columns, tokens=())), Findings(rules=self._rules)
            keys, text = self._keys(stored.arrays[count:], len(stored), findings)
            if not findings.faults and not block.faults:  # a bad row is shown with all its fields
                return replace(block, keys=keys, text=text)
        return plain_block(stored).with_binary_labels(columns).as_block(columns)

    def _keys(self, tokens: Sequence[pa.Array], rows: int, findings: Findings) -> tuple[Any, Any]:
        self._turn_to({at: own.dictionary for at, own in enumerate(tokens) if _is_dictionary(own)})
        keys, text, used = np.empty((len(tokens), rows), np.int64), self._text, len(self._text)
        views = {at: Views.of(own) for at, own in enumerate(tokens) if is_view(own.type)}
        rooms = {at: room for at, own in views.items() if (room := own.room) <= MAX_LINE_BYTES}
        if rooms:
            text = np.empty(used + sum(rooms.values()), np.uint8)
            text[:used] = self._text
        others = {}
        for at, own in enumerate(tokens):
            if at in self._tables:
                _look_up(self._tables[at], own, keys[at])
            elif at in rooms and (end := self._from_views(views[at], keys[at], text, used)) is not None:
                used = end
            else:
                others[at] = read_tokens(without_views(own), findings)
        return keys, fill_keys(keys, text, others) if others else text

    def _from_views(
        self, views: Views, keys: NDArray[np.int64], text: NDArray[np.uint8], used: int
    ) -> int | None:
        """Gives None if the rules might change a token."""
        end = views.fill_keys(keys, text, used)
        if end is None or self._rules.is_exact:
            return end
        return None if has_unusual_key(keys, text, self._rules.decimal) else end

    def _turn_to(self, dictionaries: dict[int, pa.Array]) -> None:
        if dictionaries == self._dictionaries:
            return
        findings = Findings(rules=self._rules)
        strings = [read_tokens(values, findings) for values in dictionaries.values()]
        keys, self._text = keys_of(strings)
        tables = np.split(keys, np.cumsum([len(own) for own in strings], dtype=np.intp))
        self._dictionaries = dictionaries
        self._tables = {} if findings.faults else dict(zip(dictionaries, tables, strict=False))


def _is_dictionary(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def _look_up(table: NDArray[np.int64], tokens: pa.DictionaryArray, keys: NDArray[np.int64]) -> None:
    if not len(table):
        keys[:] = 0
        return
    indices = to_numpy(tokens.indices)
    indices.flags.writeable = False  # or Numba would compile a kernel for each case
    _gather(table, indices, is_null(tokens), keys)


@kernel
def _gather(table: NDArray[Any], indices: NDArray[Any], nulls: NDArray[Any], keys: NDArray[Any]) -> None:
    """A null's index may be anything, and its key is 0."""
    for row in range(len(keys)):
        mask = load8(nulls, row) - 1
        store64(keys, 8 * row, load64(table, 8 * (load32(indices, 4 * row) & mask)) & mask)
