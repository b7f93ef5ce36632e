"""Vocabulary files: vocabulary/cat_<i>.parquet, with token, id and count in id order."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickprep_core.arrow_arrays import string_offsets, to_arrow, to_numpy
from clickprep_core.arrow_features import INTEGER_ENCODING
from clickprep_core.checksum import Checksum
from clickprep_core.tasks import heartbeat

_SCHEMA = pa.schema(
    [("token", pa.string()), ("id", pa.int32()), ("count", pa.int64())],
    metadata={"clickprep_format_version": "1"},
)
_GROUP_BYTES = 8 << 20
_ROW_BYTES = 24  # besides the token: its offset, id and count, and working space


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
    return WrittenVocabulary(
        Checksum.of_file(path), tokens, occurrences, lengths.hexdigest() + text.hexdigest()
    )


def read_vocabulary(path: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group, use_threads=False).to_batches()


def first_id(path: Path) -> int:
    """The ids between 0 and this one are for unknown tokens."""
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
