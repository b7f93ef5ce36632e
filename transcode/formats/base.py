"""What every format's writer and reader provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.progress import progress
from feature_spec.model import WEIGHT_CHANNEL, Chunk, FeatureSpec
from transcode.batch import Batch, Ids, MultiHot, Schema
from transcode.formats.files import Part, Piece
from transcode.formats.options import FormatOptions
from transcode.formats.registry import Format, Holds, suggest_formats

UNKNOWN_CARDINALITY = 2**63 - 1  # stands in a schema until the data has been surveyed
UNKNOWN_HOTNESS = (0, 2**31 - 1)
_STORED_OPTIONS = ("checksum", "key_bits", "raw_layout", "slot_offsets")
_READ_VALUES = 1 << 19  # enough to hide the cost of a call, and few enough to stay in cache


@dataclass(frozen=True)
class Extent:
    """The largest id of a slot, and the fewest and most ids in a row; by default those of no rows."""

    largest: int = 0
    min_hot: int = UNKNOWN_HOTNESS[1]
    max_hot: int = 0

    @classmethod
    def of(cls, ids: Ids) -> Extent:
        if not isinstance(ids, MultiHot):
            return cls(int(ids.max()), 1, 1)
        counts = np.diff(ids.offsets)
        return cls(int(ids.values.max(initial=0)), int(counts.min()), int(counts.max()))

    def __or__(self, other: Extent) -> Extent:
        hotness = min(self.min_hot, other.min_hot), max(self.max_hot, other.max_hot)
        return Extent(max(self.largest, other.largest), *hotness)


@dataclass(frozen=True)
class FormatWriter(ABC):
    """Writes one format. Constructing it refuses a schema that the format cannot hold."""

    format: Format
    folder: Path
    listed_folder: str  # what file lists call `folder`
    schema: Schema
    options: FormatOptions  # resolved
    rows: Mapping[str, int] = field(default_factory=dict)  # per split

    suffix: ClassVar[str]  # of part files, where each part has its own

    def __post_init__(self) -> None:
        require_held(self.format, self.schema)
        self.check_schema()

    def check_schema(self) -> None:  # noqa: B027
        """Refuse what the format's record cannot rule out, such as keys that are too large."""

    @property
    @abstractmethod
    def bytes_per_row(self) -> int:
        """The most bytes that a row takes on the disk."""

    @property
    def key_type(self) -> np.dtype[Any]:
        return np.dtype(np.int32 if self.options.key_bits == 32 else np.int64)

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        """Name the stored types of the labels, the dense values and each slot."""
        return "float32", self.format.dense_type, [self.key_type.name] * len(self.schema.slots)

    def chunks(self, split: str, parts: Sequence[Part]) -> tuple[Chunk, ...]:
        """Make the split's entry in the spec."""
        files = tuple(self.file_names(split, parts))
        return (Chunk(self.format.chunk_type, feature_names(self.schema), files, self.chunk_options()),)

    def file_names(self, split: str, parts: Sequence[Part]) -> list[str]:
        return [part.file_name(self.suffix) for part in parts]

    def files_of(self, part: Part) -> list[str]:
        """Name the data files that get a piece from the part."""
        return [name for chunk in self.chunks(part.split, [part]) for name in chunk.files]

    def chunk_options(self) -> dict[str, Any]:
        """Pick the options that a reader needs to know."""
        return {name: value for name, value in self.options.as_dict().items() if name in _STORED_OPTIONS}

    @abstractmethod
    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        """Write one part. `batches` hold exactly its rows, and fit the schema."""

    def write_headers(self) -> list[Piece]:
        """Write the beginnings of data files that parts share."""
        return []

    def side_files(self, split: str, parts: Sequence[Part]) -> list[Piece]:
        """Write the split's file list and the like, once all its parts are there."""
        return []

    def dataset_files(self) -> list[Piece]:
        """Write the files that belong to no split, once all data files are complete."""
        return []

    def clicks(self, batch: Batch, split: str, first_row: int) -> NDArray[np.bool_]:
        """Take the labels for a format that holds only 0 and 1, and refuse any other."""
        clicks: NDArray[np.bool_] = batch.labels == 1
        if (bad := clicks != batch.labels).any():
            cause = f"but {self.format.name} holds only labels of 0 or 1; {self.advice(Holds.FLOAT_LABELS)}"
            refuse_values(bad, batch.labels, self.schema.labels, split, first_row, cause)
        return clicks

    def require_keys_fit(self, remedy: str = "pass --key-bits 64") -> None:
        for slot, offset in zip(self.schema.slots, key_offsets(self.schema, self.options), strict=True):
            if (largest := offset + slot.cardinality - 1) > np.iinfo(self.key_type).max:
                cause = f"{slot.name}: its keys reach {largest:,}, which {self.key_type} cannot hold"
                raise InputError(f"{cause}; {remedy}" if self.key_type.itemsize == 4 else cause)

    def require_ids_below_2_53(self) -> None:
        """Refuse ids that would be rounded by a reader that takes them as float64."""
        for slot in self.schema.slots:
            if (largest := slot.cardinality - 1) >= 2**53:
                cause = f"{self.format.name} holds ids below 2^53, not up to {largest:,}"
                raise InputError(f"{slot.name}: {cause}")

    def advice(self, needed: Holds) -> str:
        """Suggest the other formats that hold this schema, and `needed` too."""
        return suggest_formats(_needs_of(self.schema) | needed, self.format)


class FormatReader(ABC):
    """Reads one split. Constructing it reads no data, and it pickles."""

    def __init__(self, spec: FeatureSpec, split: str, schema: Schema, options: FormatOptions) -> None:
        self.spec, self.split, self.schema, self.options = spec, split, schema, options
        self.chunks = spec.sources[split]
        self.files = [path for chunk in self.chunks for path in spec.files_of(chunk)]

    @property
    @abstractmethod
    def rows(self) -> int:
        """Count the rows. Refuses files that are missing, cut or of unequal length, if that is quick to see."""

    @abstractmethod
    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        """Read rows [start, stop) into new arrays, about `size` at a time, and check them against the schema."""

    @property
    def seek_rows(self) -> int:
        """The most rows that `read` has to go through before it comes to `start`."""
        return 0

    def extents(self) -> list[Extent]:
        """Read the split to find each slot's largest id and hotness."""
        found = [Extent()] * len(self.schema.slots)
        with progress(f"surveying {self.split}", self.rows) as advance:
            for batch in self.read(0, self.rows, read_rows(self.schema)):
                found = [extent | Extent.of(ids) for extent, ids in zip(found, batch.ids, strict=True)]
                advance(len(batch))
        return found

    def with_schema(self, schema: Schema) -> FormatReader:
        """Give a reader of the same files, once their `extents` have completed the schema."""
        return type(self)(self.spec, self.split, schema, self.options)

    def require_one_chunk(self) -> None:
        """Refuse a spec that does not describe records of labels, dense values, then slots."""
        if [chunk.features for chunk in self.chunks] != [feature_names(self.schema)]:
            cause = "expected one chunk that lists the labels, then numerical, then categorical features"
            raise self.spec.fault(f"source_spec.{self.split}", cause + ", each in channel order")


def writer_class(format: Format) -> type[FormatWriter]:
    writer: type[FormatWriter] = import_module(f"{__package__}.{format.chunk_type}").Writer
    return writer


def reader_class(format: Format) -> type[FormatReader]:
    reader: type[FormatReader] = import_module(f"{__package__}.{format.chunk_type}").Reader
    return reader


def _needs_of(schema: Schema) -> Holds:
    needs = Holds.SEVERAL_LABELS if len(schema.labels) != 1 else Holds.NOTHING_MORE
    if schema.weight is not None:
        needs |= Holds.WEIGHTS
    for slot in schema.slots:
        if not slot.is_one_hot:
            needs |= Holds.FIXED_MULTI_HOT if slot.min_hot == slot.max_hot else Holds.RAGGED_MULTI_HOT
    return needs


def require_held(format: Format, schema: Schema) -> None:
    """Refuse a schema that `format` cannot hold, and suggest the formats that can."""
    if (needs := _needs_of(schema)) in format.holds:
        return
    advice = suggest_formats(needs, format)
    for slot in schema.slots:
        if not slot.is_one_hot and Holds.FIXED_MULTI_HOT not in format.holds:
            raise InputError(f"{slot.name} is multi-hot, which {format.name} cannot hold; {advice}")
        if slot.min_hot != slot.max_hot and Holds.RAGGED_MULTI_HOT not in format.holds:
            raise InputError(
                f"{slot.name} holds {slot.min_hot} to {slot.max_hot} ids per row, but {format.name} needs "
                f"the same number in every row; end its steps with `pad: N`, or {advice}"
            )
    if schema.weight is not None and Holds.WEIGHTS not in format.holds:
        raise InputError(f"{format.name} cannot hold the weight {schema.weight}; {advice}")
    raise InputError(f"{format.name} holds one label, not {', '.join(schema.labels)}; {advice}")


def feature_names(schema: Schema) -> tuple[str, ...]:
    return (*float_names(schema), *(slot.name for slot in schema.slots))


def float_names(schema: Schema) -> tuple[str, ...]:
    return (*schema.labels, *schema.dense, *weight_names(schema))


def weight_names(schema: Schema) -> tuple[str, ...]:
    return () if schema.weight is None else (schema.weight,)


def float_columns(batch: Batch) -> list[NDArray[np.float32]]:
    """Take a batch's columns in the order of `float_names`."""
    weights = [] if batch.weights is None else [batch.weights]
    return [*batch.labels.T, *batch.dense.T, *weights]


def usual_ids(schema: Schema) -> int:
    """A guess at the ids in a row, for sizing buffers."""
    return sum(max(slot.min_hot, min(slot.max_hot, 16)) for slot in schema.slots)


def read_rows(schema: Schema) -> int:
    """How many rows are best read at a time."""
    return min(_READ_VALUES // (len(schema.labels) + len(schema.dense) + usual_ids(schema)) + 1, 1 << 16)


def channels_of(schema: Schema) -> dict[str, tuple[str, ...]]:
    categorical = tuple(slot.name for slot in schema.slots)
    channels = {"label": schema.labels, "numerical": schema.dense, "categorical": categorical}
    return channels if schema.weight is None else channels | {WEIGHT_CHANNEL: (schema.weight,)}


def key_offsets(schema: Schema, options: FormatOptions) -> list[int]:
    """What is added to each slot's ids to give the keys in a file."""
    sizes = [slot.cardinality if options.slot_offsets else 0 for slot in schema.slots]
    return list(accumulate(sizes, initial=0))[:-1]


def refuse_values(
    bad: NDArray[np.bool_], values: NDArray[Any], names: Sequence[str], split: str, first_row: int, cause: str
) -> None:
    """Raise an error that names the first `bad` one of `values` [rows, features], if there is one."""
    if bad.any():
        row, column = np.argwhere(bad)[0]
        value = values[row, column]
        raise InputError(f"{split}, row {first_row + row + 1}: {names[column]} holds {value!s}, {cause}")
