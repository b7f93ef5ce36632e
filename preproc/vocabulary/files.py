"""Writing, reading and extending vocabulary files, which hold token, id and count in id order."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import INTEGER_ENCODING, string_offsets, to_arrow, to_flags, to_numpy
from clickprep_core.checksum import Checksum
from clickprep_core.tasks import heartbeat
from clickprep_core.xxh64 import xxh64
from preproc.work.files import parquet_batches

_SCHEMA = pa.schema(
    [("token", pa.string()), ("id", pa.int32()), ("count", pa.int64())],
    metadata={"clickprep_format_version": "1"},
)
_GROUP_BYTES = 8 << 20
_ROW_BYTES = 24  # besides the token: its offset, id and count, and working space
_COPIES, _ENTRY_BYTES = 4, 128  # Arrow's `is_in` holds each token's text 4 times, and 128 bytes beside it


@dataclass(frozen=True)
class WrittenVocabulary:
    checksum: Checksum
    tokens: int
    occurrences: int  # the sum of the counts
    digest: str  # of the tokens in id order, however the file is encoded


def write_vocabulary(path: Path, kept: Iterable[pa.RecordBatch], first: int = 1) -> WrittenVocabulary:
    """`kept` has `token` and `count`, in the order of the ids from `first`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lengths, text = hashlib.sha256(), hashlib.sha256()
    tokens = occurrences = 0
    encodings = {"id": INTEGER_ENCODING, "count": INTEGER_ENCODING}
    with pq.ParquetWriter(path, _SCHEMA, use_dictionary=False, column_encoding=encodings) as writer:
        for token, count in _row_groups(kept):
            ids = to_arrow(np.arange(first + tokens, first + tokens + len(token), dtype=np.int32))
            writer.write_table(pa.Table.from_arrays([token, ids, count], schema=_SCHEMA))
            offsets = string_offsets(token)
            lengths.update(np.diff(offsets).data)
            text.update(memoryview(token.buffers()[2])[offsets[0] : offsets[-1]])
            tokens += len(token)
            occurrences += int(to_numpy(count).sum())
            heartbeat(len(token))
    digest = lengths.hexdigest() + text.hexdigest()
    return WrittenVocabulary(Checksum.of_file(path), tokens, occurrences, digest)


def first_id(path: Path) -> int:
    """Give the id of the file's first token. The ids between 0 and that one are for unknown tokens."""
    with pq.ParquetFile(path) as file:
        return int(file.metadata.row_group(0).column(1).statistics.min) if file.metadata.num_rows else 1


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Cut by content alone, so that the file is the same however its tokens came in."""
    held: list[tuple[pa.Array, pa.Array]] = []
    room = _GROUP_BYTES
    for batch in batches:
        token, count = batch["token"], batch["count"]
        if (token.type, count.type) != (pa.string(), pa.int64()):
            token, count = token.cast(pa.string()), count.cast(pa.int64())
        while len(token):
            offsets = string_offsets(token)[: room // _ROW_BYTES + 2]
            sizes = offsets - offsets[0] + _ROW_BYTES * np.arange(len(offsets))
            rows = min(int(np.searchsorted(sizes, room)), len(token))
            held.append((token[:rows], count[:rows]))
            token, count, room = token[rows:], count[rows:], room - int(sizes[rows])
            if room <= 0:
                yield _joined(held)
                held, room = [], _GROUP_BYTES
    if held:
        yield _joined(held)


def _joined(pieces: list[tuple[pa.Array, pa.Array]]) -> tuple[pa.Array, pa.Array]:
    tokens, counts = zip(*pieces, strict=True)
    return pa.concat_arrays(tokens), pa.concat_arrays(counts)


@dataclass(frozen=True)
class Extension:
    """An old vocabulary, and the tokens that may be added after its own."""

    old: Path
    candidates: Iterable[pa.RecordBatch]  # the tokens that reach the limit in the new logs, in rank order
    room: int | None  # for new tokens, under a cap

    def write(self, path: Path, first_id: int, most_bytes: int) -> tuple[WrittenVocabulary, int | None]:
        """Write the extended file. Also count the candidates that it had already, or give None if there are none."""
        known, count = self._known(most_bytes)
        written = write_vocabulary(path, chain(parquet_batches(self.old), self._new(known)), first_id)
        return written, int(np.unpackbits(known[known > 0]).sum()) if count else None

    def _new(self, known: NDArray[np.uint8]) -> Iterator[pa.RecordBatch]:
        first, room = 0, self.room
        for batch in self.candidates:
            places = np.arange(first, first + len(batch))
            rows = np.flatnonzero((known[places >> 3] >> (places & 7)) & 1 == 0)[:room]
            yield batch.take(to_arrow(rows))
            first, room = first + len(batch), None if room is None else room - len(rows)

    def _known(self, most_bytes: int) -> tuple[NDArray[np.uint8], int]:
        """Give a bit for each candidate, set if it is an old token, and the number of candidates.

        To fit in `most_bytes`, each pass compares only the tokens whose hashes fall in one share.
        """
        count = size = 0
        for batch in self.candidates:
            count, size = count + len(batch), size + _memory_for(batch)
        size += sum(map(_memory_for, parquet_batches(self.old)))
        known, passes = np.zeros(count // 8 + 1, np.uint8), size // most_bytes + 1
        for share in range(passes):
            old, _ = _share_of(parquet_batches(self.old), share, passes)
            tokens, places = _share_of(self.candidates, share, passes)
            found = places[to_flags(pc.is_in(tokens, old))]
            np.add.at(known, found >> 3, (1 << (found & 7)).astype(np.uint8))
            pa.default_memory_pool().release_unused()
        return known, count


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
