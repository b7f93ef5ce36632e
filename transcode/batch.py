"""The one in-memory form of encoded rows, and the schema that describes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feature_spec.model import is_fixed_list

if TYPE_CHECKING:
    import pyarrow as pa

SPLITS = ("train", "test", "validation")


@dataclass(frozen=True)
class Slot:
    """A categorical feature. Its ids lie in [0, cardinality)."""

    name: str
    cardinality: int
    min_hot: int = 1  # fewest and most ids that a row holds
    max_hot: int = 1
    vocabulary: str | None = None  # slots with the same name here share their ids

    @property
    def is_one_hot(self) -> bool:
        return self.min_hot == self.max_hot == 1

    @property
    def is_padded(self) -> bool:
        """Whether it holds lists of a fixed length, in which id 0 stands for padding."""
        return is_fixed_list(self.min_hot, self.max_hot)


@dataclass(frozen=True)
class Schema:
    """The features of a dataset, in the order in which a Batch holds them."""

    labels: tuple[str, ...]
    dense: tuple[str, ...]
    slots: tuple[Slot, ...]
    weight: str | None = None  # the name of the rows' weight, if they have one

    @classmethod
    def with_default_names(cls, dense: int, cardinalities: Sequence[int], labels: int = 1) -> Schema:
        """One-hot features under the names that NVIDIA's DLRM uses."""
        return cls(
            labels=("label",) if labels == 1 else tuple(f"label_{i}" for i in range(labels)),
            dense=tuple(f"num_{i}" for i in range(dense)),
            slots=tuple(Slot(f"cat_{i}.bin", int(size)) for i, size in enumerate(cardinalities)),
        )

    @property
    def hotness(self) -> list[tuple[int, int]]:
        """The fewest and most ids of each slot."""
        return [(slot.min_hot, slot.max_hot) for slot in self.slots]

    @property
    def is_one_hot(self) -> bool:
        return all(slot.is_one_hot for slot in self.slots)

    @property
    def most_ids(self) -> int:
        """The most ids that a row holds, in all slots together."""
        return sum(slot.max_hot for slot in self.slots)

    @property
    def id_type(self) -> np.dtype[np.signedinteger[Any]]:
        """int32 if that holds the ids of all slots, and otherwise int64."""
        return np.dtype(np.int32 if all(slot.cardinality <= 2**31 for slot in self.slots) else np.int64)

    def renamed(self, labels: Sequence[str], dense: Sequence[str], slots: Sequence[str]) -> Schema:
        own = (replace(slot, name=name) for slot, name in zip(self.slots, slots, strict=True))
        return Schema(tuple(labels), tuple(dense), tuple(own), self.weight)

    def renamed_by_default(self) -> Schema:
        """The same features under the names that NVIDIA's DLRM uses."""
        named = self.with_default_names(len(self.dense), [1] * len(self.slots), len(self.labels))
        return self.renamed(named.labels, named.dense, [slot.name for slot in named.slots])

    def only(self, names: Iterable[str]) -> Schema:
        """Keep only the named features, in the schema's order."""
        held = set(names)
        labels, dense = (tuple(name for name in role if name in held) for role in (self.labels, self.dense))
        slots = tuple(slot for slot in self.slots if slot.name in held)
        return Schema(labels, dense, slots, self.weight if self.weight in held else None)


@dataclass(frozen=True)
class MultiHot:
    """A slot with any number of ids per row: row r holds values[offsets[r]:offsets[r + 1]]."""

    values: NDArray[np.integer[Any]]
    offsets: NDArray[np.int64]  # [rows + 1], from 0 to len(values)

    def rows(self, start: int, stop: int) -> MultiHot:
        offsets = self.offsets[start : stop + 1]
        return MultiHot(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])


Ids = NDArray[np.integer[Any]] | MultiHot


@dataclass(frozen=True)
class PlanDigest:
    """What the values of a dataset or a served batch stand for. A model takes only those of its own plan."""

    vocabulary: str | None = None  # its digest; None if none is on record
    extends: tuple[str, ...] = ()  # earlier vocabularies, whose ids mean the same in this one
    labels: tuple[str, ...] = ()  # the digest of each label's columns and steps, if they are on record
    features: tuple[str, ...] = ()  # the same for the features, with the dense ones first


@dataclass(frozen=True, repr=False)
class Batch:
    """Rows as a model sees them: dense values final, ids per slot and without slot offsets."""

    labels: NDArray[np.float32]  # [rows, labels]
    dense: NDArray[np.float32]  # [rows, dense features]; there may be none
    ids: tuple[Ids, ...]  # per slot: [rows] of any integer type if one-hot, else MultiHot
    weights: NDArray[np.float32] | None = None  # [rows]
    digest: PlanDigest | None = None  # set in the batches of a dataset or a transform

    @classmethod
    def empty(cls, schema: Schema) -> Batch:
        none = np.zeros(0, np.int32)
        labels, dense = (np.zeros((0, len(names)), np.float32) for names in (schema.labels, schema.dense))
        ids = tuple(
            none if slot.is_one_hot else MultiHot(none, np.zeros(1, np.int64)) for slot in schema.slots
        )
        return cls(labels, dense, ids, None if schema.weight is None else np.zeros(0, np.float32))

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Batch({len(self):,} rows, {self.dense.shape[1]} dense, {len(self.ids)} categorical)"

    def rows(self, start: int, stop: int) -> Batch:
        """A view of some of the rows."""
        ids = (c.rows(start, stop) if isinstance(c, MultiHot) else c[start:stop] for c in self.ids)
        weights = None if self.weights is None else self.weights[start:stop]
        return Batch(self.labels[start:stop], self.dense[start:stop], tuple(ids), weights, self.digest)


def arrow_columns(schema: Schema, batch: Batch) -> dict[str, pa.Array]:
    """Give copies of a batch's columns, by name. Ids have one type in every format."""
    from clickprep_core.arrow_arrays import lists_of, to_arrow  # only now is PyArrow needed

    numbers = [*batch.labels.T, *batch.dense.T]
    columns = {
        name: to_arrow(own.copy()) for name, own in zip(schema.labels + schema.dense, numbers, strict=True)
    }
    for slot, ids in zip(schema.slots, batch.ids, strict=True):
        kind = np.promote_types(narrowest_id_type(slot.cardinality), np.int32)
        if isinstance(ids, MultiHot):
            columns[slot.name] = lists_of(ids.offsets.astype(np.int32), ids.values.astype(kind))
        else:
            columns[slot.name] = to_arrow(ids.astype(kind))
    if schema.weight is not None and batch.weights is not None:
        columns[schema.weight] = to_arrow(batch.weights.copy())
    return columns


def packed_id_bytes(largest: int) -> int:
    """The fewest bytes that hold ids up to `largest`; 0 if all ids are 0."""
    return (largest.bit_length() + 7) // 8


def narrowest_id_type(cardinality: int) -> np.dtype[np.signedinteger[Any]]:
    """The id type that NVIDIA's DLRM picks for a table, or int64 where it has none."""
    for candidate in (np.int8, np.int16, np.int32):
        if cardinality < np.iinfo(candidate).max:
            return np.dtype(candidate)
    return np.dtype(np.int64)


def table_owners(slots: Sequence[Slot]) -> list[int]:
    """Give, for each slot, the position of the first slot that has the same table."""
    firsts: dict[str | int, int] = {}
    return [firsts.setdefault(slot.vocabulary or at, at) for at, slot in enumerate(slots)]
