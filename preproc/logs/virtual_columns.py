"""Partition keys as columns: every row of a log gets the values of its `key=value` folders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.text.arrow_keys import SLACK, string_bytes, token_keys
from clickprep_core.text.keys import LONG_MARK
from clickprep_core.text.reader import Block
from preproc.logs.log import Log
from preproc.logs.values import Faults, numbers_of, tokens_of


def partition_numbers(log: Log) -> NDArray[np.float64]:
    """Parse the keys that are labels or dense values, by the rules of fields. Returns a number for each key."""
    numbers = np.full(len(log.partition), np.nan)
    faults: Faults = {}
    for index, (key, value) in enumerate(log.partition.items()):
        if log.width + index in log.columns.labels + log.columns.numbers:
            is_label = log.width + index in log.columns.labels
            [numbers[index]] = numbers_of(pa.array([value]), is_label, f"folder key {key}", faults)
    if faults:
        raise InputError(f"{log.source.name}: {faults[0]}")
    return numbers


def with_virtual_columns(log: Log, blocks: Iterator[Block]) -> Iterator[Block]:
    """Widen blocks of `log.stored_columns` to all of `log.columns`."""
    columns, numbers = log.columns, partition_numbers(log)
    strings = tokens_of(pa.array(list(log.partition.values())), log.source.name, {})
    room = np.zeros(string_bytes(strings) + SLACK, np.uint8)
    keys = np.empty(len(strings), np.int64)
    token_keys(strings, keys, room, 0)
    has_long_token = any(keys[at - log.width] & 0xFF == LONG_MARK for at in columns.tokens if at >= log.width)
    with closing(blocks):  # type: ignore[type-var]
        for block in blocks:
            text = block.text
            if has_long_token:  # its key points into the block's text
                text = np.concatenate([block.text, room])
                token_keys(strings, keys, text, len(block.text))
            yield replace(
                block,
                labels=_widened(block.labels.T, columns.labels, log.width, numbers).T,
                numbers=np.ascontiguousarray(
                    _widened(block.numbers.T, columns.numbers, log.width, numbers).T
                ),
                keys=_widened(block.keys, columns.tokens, log.width, keys),
                text=text,
            )


def _widened(
    stored: NDArray[Any], positions: Sequence[int], width: int, values: NDArray[Any]
) -> NDArray[Any]:
    """`stored` is [columns, rows], and `values` has an item for each partition key."""
    widened = np.empty((len(positions), stored.shape[1]), stored.dtype)
    own = iter(stored)
    for column, at in zip(widened, positions, strict=True):
        column[:] = next(own) if at < width else values[at - width]
    return widened
