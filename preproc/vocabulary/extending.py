"""Extending a saved vocabulary: its tokens keep their ids, and those that are new follow in rank order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow, to_flags
from clickprep_core.tasks import heartbeat
from clickprep_core.xxh64 import xxh64
from preproc.vocabulary.files import WrittenVocabulary, read_vocabulary, write_vocabulary

_COPIES, _ENTRY_BYTES = 4, 128  # of a token's text, and beside it, in Arrow's hash table and its inputs


@dataclass(frozen=True)
class Extension:
    old: Path
    candidates: Iterable[pa.RecordBatch]  # the tokens that reach the limit in the new logs, in rank order
    room: int | None  # for new tokens, under a cap

    def write(self, path: Path, first_id: int, most_bytes: int) -> WrittenVocabulary:
        return write_vocabulary(path, chain(read_vocabulary(self.old), self._new(most_bytes)), first_id)

    def _new(self, most_bytes: int) -> Iterator[pa.RecordBatch]:
        known, first, room = self._known(most_bytes), 0, self.room
        for batch in self.candidates:
            places = np.arange(first, first + len(batch))
            rows = np.flatnonzero((known[places >> 3] >> (places & 7)) & 1 == 0)[:room]
            yield batch.take(to_arrow(rows))
            first, room = first + len(batch), None if room is None else room - len(rows)

    def _known(self, most_bytes: int) -> NDArray[np.uint8]:
        """A bit for each candidate that the old vocabulary has. A pass compares a share of both, by hash."""
        count = size = 0
        for batch in self.candidates:
            count, size = count + len(batch), size + _memory_for(batch)
        size += sum(map(_memory_for, read_vocabulary(self.old)))
        known, passes = np.zeros(count // 8 + 1, np.uint8), size // most_bytes + 1
        for share in range(passes):
            old, _ = _share_of(read_vocabulary(self.old), share, passes)
            tokens, places = _share_of(self.candidates, share, passes)
            found = places[to_flags(pc.is_in(tokens, old))]
            np.add.at(known, found >> 3, (1 << (found & 7)).astype(np.uint8))
            pa.default_memory_pool().release_unused()
        return known


def _memory_for(batch: pa.RecordBatch) -> int:
    return int(_COPIES * batch["token"].nbytes + _ENTRY_BYTES * len(batch))


def _share_of(
    batches: Iterable[pa.RecordBatch], share: int, shares: int
) -> tuple[pa.Array, NDArray[np.int64]]:
    """The tokens whose hash falls in one share, and their places among all."""
    tokens, places, first = [pa.nulls(0, pa.string())], [np.empty(0, np.int64)], 0
    for batch in batches:
        rows = np.flatnonzero(xxh64(batch["token"], 0) % shares == share)
        tokens.append(batch["token"].take(to_arrow(rows)))
        places.append(first + rows)
        first += len(batch)
        heartbeat()
    return pa.concat_arrays(tokens), np.concatenate(places)
