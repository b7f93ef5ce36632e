"""Opening a dataset in any format, and reading it as batches."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickprep_core.errors import InputError
from clickprep_core.location import Location, local_path
from clickprep_core.progress import log
from feature_spec.model import AUTO, FeatureSpec, find_roles
from transcode.batch import Batch, Schema, Slot, arrow_columns
from transcode.formats import base
from transcode.formats.options import ROLES, FormatOptions, InputOptions
from transcode.formats.ragged import rebatched
from transcode.formats.registry import FORMATS, Format, format_of_chunk
from transcode.locate import FILE_LIST_CHECKS, LocatedDataset, locate, locate_copy
from transcode.manifest import Manifest
from transcode.mirror import Mirror
from transcode.output.folder import OpenedVersion
from transcode.statistics import with_own_names

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 65536


@dataclass(frozen=True, repr=False)
class Dataset:
    """Rows as a model sees them, whatever the format. It pickles, and several threads may read it."""

    folder: Path
    format: str
    format_options: FormatOptions  # resolved
    schema: Schema
    spec: FeatureSpec
    manifest: Manifest | None
    _readers: dict[str, base.FormatReader]
    _file_lists: dict[str, Path]
    _version: OpenedVersion = field(compare=False)
    url: str | None = None  # what `folder` is a copy of

    @classmethod
    def at(cls, located: LocatedDataset, options: InputOptions) -> Dataset:
        """Open a dataset. Its data is read only if the spec leaves a cardinality or a hotness open."""
        spec = located.spec
        format, layout = _format_of(spec)
        if format.has_metadata:
            from transcode.formats.parquet import with_listed_columns  # only now is PyArrow needed

            spec = with_listed_columns(spec)
        schema = _declared_schema(spec, layout, options)
        readers = {split: base.reader_class(format)(spec, split, schema, layout) for split in spec.sources}
        cardinalities = [slot.cardinality for slot in schema.slots]
        if base.UNKNOWN_CARDINALITY in cardinalities or base.UNKNOWN_HOTNESS in schema.hotness:
            extents = zip(schema.slots, *(reader.extents() for reader in readers.values()), strict=True)
            slots = tuple(_measured(slot, reduce(or_, found)) for slot, *found in extents)
            schema = replace(schema, slots=slots)
            readers = {split: reader.with_schema(schema) for split, reader in readers.items()}
        described = located.folder, format.name, layout, schema, spec, located.manifest
        return cls(*described, readers, located.file_lists, located.version, located.url)

    def __repr__(self) -> str:
        features = f"{len(self.schema.dense)} dense, {len(self.schema.slots)} categorical"
        return f"Dataset({self.place_of(self.folder)!r}, {self.format}, {features})"

    @property
    def has_declared_features(self) -> bool:
        """Whether it has all the spec's features, in their order. What a manifest records goes by position."""
        return base.feature_names(self.schema) == tuple(self.spec.features)

    @property
    def named_schema(self) -> Schema:
        """The schema under the user's own names, where the dataset has NVIDIA's and those are on record."""
        if not self.has_declared_features:
            return self.schema
        transform = self.manifest.transform if self.manifest else None
        return with_own_names(self.schema, transform, self.spec.metadata.get("original_columns"))

    def place_of(self, path: Path) -> str:
        """Name the folder or a file in it as the user knows it: by its URL, if it came from one."""
        return str(path) if self.url is None else str(path).replace(str(self.folder), self.url, 1)

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of all splits, empty ones included."""
        return tuple(self._readers)

    def rows(self, split: str) -> int:
        with self._version.reading():
            rows = self._reader(split).rows
        # Files of bare records may be cut between two of them, which only the manifest shows.
        if self.manifest and FORMATS[self.format].shares_files and rows < self.manifest.rows.get(split, 0):
            cause = f"the file ends here, but the manifest gives {self.manifest.rows[split]} rows; it is cut"
            raise InputError(f"{self.files(split)[0]}: record {rows + 1}: {cause}")
        return rows

    def files(self, split: str) -> list[Path]:
        """The split's data files."""
        return list(self._reader(split).files)

    def file_list(self, split: str) -> Path | None:
        """The list that HugeCTR reads a Norm or Parquet split from."""
        return self._file_lists.get(split)

    def seek_rows(self, split: str) -> int:
        """The most rows that `batches` may have to read before it comes to `start`."""
        with self._version.reading():
            return self._reader(split).seek_rows

    def batches(
        self,
        split: str = "train",
        batch_size: int | None = _BATCH_ROWS,
        start: int = 0,
        stop: int | None = None,
    ) -> Iterator[Batch]:
        """Rows [start, stop) of a split, `batch_size` at a time; the last batch may be short.

        With a `batch_size` of None, batches have whatever size the format reads fastest.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        if start < 0 or (stop is not None and stop < start):
            raise InputError(f"rows {start} to {stop} are no range of {split}")
        stop = self.rows(split) if stop is None else min(stop, self.rows(split))
        step = batch_size or 1
        size = step * max(base.read_rows(self.schema) // step, 1)
        batches = self._of_one_version(self._reader(split).read(int(start), int(stop), int(size)))
        batches = rebatched(batches, batch_size) if batch_size else batches
        digest = self.manifest and self.manifest.plan_digest
        return (replace(batch, digest=digest) for batch in batches) if digest else batches

    def has_written_rows(self, split: str) -> bool:
        """Whether the split has the manifest's rows, in their order. A file list may drop, repeat or move files."""
        if self.manifest is None or self.rows(split) != self.manifest.rows.get(split, 0):
            return False
        files = self.files(split)
        return FORMATS[self.format].shares_files or files == sorted(set(files))

    def _carried_file(self, split: str) -> Path | None:
        """Find the split's carried columns, which are matched to its rows by position."""
        name = self.manifest.carried_file(split) if self.manifest else None
        return self.folder / name if name and self.has_written_rows(split) else None

    def carried_fields(self, split: str) -> list[pa.Field]:
        from transcode.formats.parquet import opened  # only now is PyArrow needed

        if (path := self._carried_file(split)) is None:
            return []
        with opened(path) as file:
            return list(file.schema_arrow)

    def carried(self, split: str, batch_size: int) -> Iterator[dict[str, pa.Array]]:
        """Give the carried columns of each batch, by name. There may be none."""
        from clickprep_core import arrow_arrays  # only now is PyArrow needed
        from transcode.formats.parquet import opened

        path, rows = self._carried_file(split), self.rows(split)
        if path is None:
            yield from ({} for _ in range(0, rows, batch_size))
            return
        with opened(path) as file:
            if file.metadata.num_rows != rows:
                raise InputError(f"{path}: has {file.metadata.num_rows:,} rows, but its split has {rows:,}")
            for batch in arrow_arrays.rebatched(file.iter_batches(batch_size), itertools.repeat(batch_size)):
                yield dict(zip(batch.schema.names, batch.columns, strict=True))

    def to_arrow(self, split: str = "train", batch_size: int | None = None) -> pa.RecordBatchReader:
        """Stream a split under the user's names, for pandas, Polars or DuckDB. The stream can be read once.

        The carried columns come first, and then the labels, the dense values, the ids and any weight.
        """
        import pyarrow as pa

        from clickprep_core.arrow_arrays import batch_of

        schema, batch_size = self.named_schema, batch_size or _BATCH_ROWS
        no_carried = {own.name: pa.nulls(0, own.type) for own in self.carried_fields(split)}
        no_rows = batch_of(with_carried(arrow_columns(schema, Batch.empty(schema)), no_carried))
        pairs = zip(self.batches(split, batch_size), self.carried(split, batch_size), strict=True)
        rows = (batch_of(with_carried(arrow_columns(schema, batch), carried)) for batch, carried in pairs)
        return pa.RecordBatchReader.from_batches(no_rows.schema, rows)

    def _of_one_version(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Check after reading each batch that no other dataset has taken this one's place."""
        while True:
            with self._version.reading():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _reader(self, split: str) -> base.FormatReader:
        if split not in self._readers:
            place = self.place_of(self.folder)
            raise InputError(f"{place} has no split {split!r}; it has {', '.join(self.splits)}")
        return self._readers[split]


def with_carried(columns: Mapping[str, Any], carried: Mapping[str, Any]) -> dict[str, Any]:
    """Put the carried columns first. Where a name is taken, as by a feature, they get `carried_` before it."""
    named: dict[str, Any] = {}
    taken = {name.lower() for name in columns}  # SQL ignores letter case
    for name, values in carried.items():
        while name.lower() in taken:
            name = f"carried_{name}"
        named[name] = values
        taken.add(name.lower())
    return named | dict(columns)


def open_dataset(path: str | os.PathLike[str], *, input_options: InputOptions | None = None) -> Dataset:
    """Open the folder of a dataset or a split, a spec, a file list, _metadata.json or a Raw file.

    A dataset at a URL is first copied to the user's cache.
    """
    options = input_options or InputOptions()
    if not (location := Location.of(path)).is_url:
        located = locate(local_path(location), options)
        for finding in FILE_LIST_CHECKS.findings(located):
            log.warning(finding)
        return Dataset.at(located, options)
    mirror = Mirror.of(location)
    with mirror.naming_urls():
        return Dataset.at(locate_copy(mirror, options), options)


def _format_of(spec: FeatureSpec) -> tuple[Format, FormatOptions]:
    """Give the format and the options that all of a spec's chunks have to share."""
    found: list[tuple[Format, FormatOptions]] = []
    for split, chunks in spec.sources.items():
        for number, chunk in enumerate(chunks):
            key, format = f"source_spec.{split}[{number}]", format_of_chunk(chunk.type)
            if format is None:
                known = ", ".join(each.chunk_type for each in FORMATS.values())
                raise spec.fault(f"{key}.type", f"{chunk.type!r} is not one of {known}")
            own_keys = chunk.options if format.is_text else format.chunk_keys  # the reader checks these
            layout = {name: value for name, value in chunk.options.items() if name not in own_keys}
            for name in layout.keys() - {f.name for f in fields(FormatOptions)}:
                raise spec.fault(f"{key}.{name}", "unknown key")
            try:
                found.append((format, FormatOptions(**layout).resolved(format.name)))
            except InputError as error:
                raise spec.fault(key, str(error)) from None
            if found[-1] != found[0]:
                raise spec.fault(key, "differs from the first chunk in its type or options")
    return found[0]


def _declared_schema(spec: FeatureSpec, layout: FormatOptions, options: InputOptions) -> Schema:
    roles = find_roles(spec, options.given(ROLES))
    slots = []
    for name in roles.categorical:
        cardinality, hotness = spec.features[name].cardinality, spec.features[name].hotness
        if not isinstance(cardinality, int):
            if layout.slot_offsets:
                cause = "must be a number where keys hold offsets"
                raise spec.fault(f"feature_spec.{name}.cardinality", cause)
            cardinality = base.UNKNOWN_CARDINALITY
        fewest, most = base.UNKNOWN_HOTNESS if hotness == AUTO else hotness
        slots.append(Slot(name, cardinality, fewest, most, spec.features[name].vocabulary))
    return Schema(roles.label, roles.numerical, tuple(slots), roles.weight)


def _measured(slot: Slot, extent: base.Extent) -> Slot:
    """Fill in what the spec left open from what the data holds."""
    if slot.cardinality == base.UNKNOWN_CARDINALITY:
        slot = replace(slot, cardinality=extent.largest + 1)
    if (slot.min_hot, slot.max_hot) == base.UNKNOWN_HOTNESS:
        min_hot, max_hot = (1, 1) if extent == base.Extent() else (extent.min_hot, extent.max_hot)
        slot = replace(slot, min_hot=min_hot, max_hot=max_hot)
    return slot
