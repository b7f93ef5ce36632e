"""Writing a dataset in any format, as independent parts and a last step that describes them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from clickprep_core.checksum import Checksum
from clickprep_core.errors import ClickprepError, InputError
from feature_spec.document import MAIN_MAPPINGS, save_spec
from feature_spec.model import SPEC_NAME, Feature, FeatureSpec
from transcode.batch import Batch, MultiHot, Schema
from transcode.formats import base
from transcode.formats.files import Part, Piece
from transcode.formats.options import FormatOptions
from transcode.formats.ragged import first_fault
from transcode.formats.registry import FORMATS
from transcode.manifest import MANIFEST_NAME, MODEL_SIZE_NAME
from transcode.output.sink import Sink

FEWEST_PARTS = 12  # HugeCTR wants a file for each of its reader's workers, 12 by default
MOST_PART_ROWS = 1 << 20
LEAST_SHARED_PART_ROWS = 1 << 17  # a part that is no file of its own is only worth a task from this size
_FOLDER_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,60}")
_TAKEN_NAMES = (MANIFEST_NAME, MODEL_SIZE_NAME, "vocabulary", SPEC_NAME)


@dataclass(frozen=True)
class DatasetWriter:
    """Writes a dataset in parts. Constructing it resolves `options`, and refuses what the format cannot hold."""

    staging: Path  # where files are written
    output: Sink  # where they will lie in the end
    format: str
    options: FormatOptions
    schema: Schema
    rows: dict[str, int]  # per split; the spec has train and test even if they are not named here

    def __post_init__(self) -> None:
        resolved = self.options.resolved(self.format, is_multi_hot=not self.schema.is_one_hot)
        object.__setattr__(self, "options", resolved)
        for split in self.rows:
            if not _FOLDER_NAME.fullmatch(split) or split in _TAKEN_NAMES:
                raise InputError(f"the mapping {split!r} cannot be a folder of the dataset; rename it")
        for name, count in Counter(base.feature_names(self.schema)).items():
            if count > 1:
                raise InputError(f"{count} features are named {name!r}")
        self._writer()  # checks the schema

    @property
    def bytes_per_row(self) -> int:
        """The most bytes that a row takes on the disk."""
        return self._writer().bytes_per_row

    @property
    def shares_files(self) -> bool:
        """Whether parts are stretches of the same files, whose sizes then follow from the row count."""
        return FORMATS[self.format].shares_files

    @property
    def parts(self) -> list[Part]:
        """The parts of all splits. None is empty, and they depend on row counts and options alone."""
        return [part for split in self.rows for part in self._parts_of(split)]

    @property
    def data_files(self) -> list[str]:
        """The names of the data files, relative to the dataset."""
        chunks = (self._writer().chunks(split, self._parts_of(split)) for split in self.rows)
        return list(dict.fromkeys(name for split in chunks for chunk in split for name in chunk.files))

    def staged_rows(self, workers: int) -> int:
        """Count the most rows that lie in `staging` at once: fewer than all if a store takes each part."""
        if self.output.takes_parts and not self.shares_files:
            return sum(sorted(part.rows for part in self.parts)[-workers:])
        return sum(self.rows.values())

    def write_part(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        """Write exactly the part's rows. A batch's arrays may be reused once the next is asked for."""
        writer = self._writer()
        pieces = writer.write(part, self._checked(part, batches))
        if not self.shares_files:
            for piece in pieces:
                if piece.name in writer.files_of(part):  # the others are for `finish`
                    self.output.offer(piece.name, piece.checksum)
        return pieces

    def finish(
        self, pieces: Iterable[Piece], metadata: dict[str, Any], *, spec_name: str = SPEC_NAME
    ) -> dict[str, Checksum]:
        """Given the pieces of all parts, write the remaining files; returns all files of the dataset."""
        writer = self._writer()
        parts = {split: self._parts_of(split) for split in dict.fromkeys((*MAIN_MAPPINGS, *self.rows))}
        sources = {split: writer.chunks(split, parts[split]) for split in parts}
        headers = writer.write_headers()
        written = _joined([*headers, *pieces])
        expected = Counter(piece.name for piece in headers)
        expected.update(name for split in parts.values() for part in split for name in writer.files_of(part))
        files: dict[str, Checksum] = {}
        for split, chunks in sources.items():
            names = [name for chunk in chunks for name in chunk.files]
            files |= {name: self._completed(name, written.get(name), expected[name]) for name in names}
            files |= {piece.name: piece.checksum for piece in writer.side_files(split, parts[split])}
        files |= {piece.name: piece.checksum for piece in writer.dataset_files()}
        if spec_name in files:
            cause = f"{self.format} has a file of its own named {spec_name}"
            raise InputError(f"{cause}; give the spec another name")
        spec = FeatureSpec(self._features(writer), sources, base.channels_of(self.schema), metadata)
        self.staging.mkdir(parents=True, exist_ok=True)
        save_spec(spec, self.staging / spec_name)
        return files | {spec_name: Checksum.of_file(self.staging / spec_name)}

    def _writer(self) -> base.FormatWriter:
        listed = (self.options.listed_folder(self.format, self.output) or "").rstrip("/")
        format = FORMATS[self.format]
        return base.writer_class(format)(format, self.staging, listed, self.schema, self.options, self.rows)

    def _parts_of(self, split: str) -> list[Part]:
        rows = int(self.rows.get(split, 0))
        asked = self.options.part_files
        if split != "train":
            asked = self.options.eval_part_files or asked
        fewest = min(FEWEST_PARTS, rows // LEAST_SHARED_PART_ROWS) if self.shares_files else FEWEST_PARTS
        count = min(rows, asked or max(fewest, -(-rows // MOST_PART_ROWS)))
        edges = [0, *(rows * (index + 1) // count for index in range(count))]
        return [Part(split, index, start, stop) for index, (start, stop) in enumerate(pairwise(edges))]

    def _checked(self, part: Part, batches: Iterable[Batch]) -> Iterator[Batch]:
        row = part.start
        for batch in batches:
            if row + len(batch) > part.stop:
                raise ClickprepError(f"{part} was given more than its {part.rows} rows")
            self._require_shape(batch)
            for slot, ids in zip(self.schema.slots, batch.ids, strict=True):
                if fault := first_fault(slot, ids):
                    raise InputError(f"{part.split}, row {row + fault[0] + 1}: {fault[1]}")
            row += len(batch)
            yield batch
        if row != part.stop:
            raise ClickprepError(f"{part} was given {row - part.start} of its {part.rows} rows")

    def _require_shape(self, batch: Batch) -> None:
        rows, schema = len(batch), self.schema
        found: list[Any] = [batch.labels.shape, batch.dense.shape]
        found += [
            f"{len(c.offsets) - 1} lists" if isinstance(c, MultiHot) else np.shape(c) for c in batch.ids
        ]
        expected: list[Any] = [(rows, len(schema.labels)), (rows, len(schema.dense))]
        expected += [(rows,) if slot.is_one_hot else f"{rows} lists" for slot in schema.slots]
        if batch.weights is not None:
            found.append(f"weights {batch.weights.shape}")
        if schema.weight is not None:
            expected.append(f"weights {(rows,)}")
        if found != expected:
            raise ClickprepError(f"a batch has the shapes {found}, but its schema asks for {expected}")

    def _completed(self, name: str, written: tuple[Checksum, int] | None, pieces: int) -> Checksum:
        """Give the checksum of a data file that has all of its `pieces`. One that expects none is made empty."""
        path = self.staging / name
        if pieces == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
            return Checksum()
        is_uploaded = self.output.takes_parts and not path.exists()  # the commit checks uploaded files
        checksum, count = written or (Checksum(), 0)
        if count != pieces or not (is_uploaded or path.stat().st_size == checksum.size):
            raise ClickprepError(f"{path} is not complete: some part of it was not written")
        return checksum

    def _features(self, writer: base.FormatWriter) -> dict[str, Feature]:
        label_type, dense_type, id_types = writer.dtypes()
        features = {name: Feature(label_type) for name in self.schema.labels}
        features |= {name: Feature(dense_type) for name in self.schema.dense}
        features |= {name: Feature("float32") for name in base.weight_names(self.schema)}
        for slot, dtype in zip(self.schema.slots, id_types, strict=True):
            hotness = int(slot.min_hot), int(slot.max_hot)
            features[slot.name] = Feature(dtype, int(slot.cardinality), hotness, slot.vocabulary)
        return features


def _joined(pieces: Iterable[Piece]) -> dict[str, tuple[Checksum, int]]:
    """Join pieces into each file's checksum and count of pieces. A part that ran twice counts once."""
    by_name: dict[str, dict[int, Checksum]] = defaultdict(dict)
    for piece in pieces:
        by_name[piece.name][piece.offset] = piece.checksum
    return {
        name: (sum((checksums[offset] for offset in sorted(checksums)), Checksum()), len(checksums))
        for name, checksums in by_name.items()
    }
