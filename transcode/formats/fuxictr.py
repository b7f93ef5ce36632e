"""FuxiCTR's Parquet: part files in which lists are padded, a feature map and a dataset config."""

from __future__ import annotations

import glob
import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from feature_spec.yaml_file import dump_yaml
from transcode.batch import Batch, Ids, MultiHot, Schema, Slot, table_owners
from transcode.formats import base, parquet
from transcode.formats.files import Part, Piece, write_text
from transcode.formats.ragged import first_fault, from_counts, in_steps, padded, require_paddable, values_of
from transcode.formats.side_files import CONFIG_NAME, FEATURE_MAP_NAME

_STEP_IDS = 1 << 19
_DATA_KEYS = {"train": "train_data", "validation": "valid_data", "test": "test_data"}
# A feature becomes a member of a torch.nn.ModuleDict, which refuses dots and the names of its own attributes.
# fmt: off
_TAKEN_NAMES = frozenset((
    "T_destination", "add_module", "apply", "bfloat16", "buffers", "call_super_init", "children", "clear",
    "compile", "cpu", "cuda", "double", "dump_patches", "eval", "extra_repr", "float", "forward", "get",
    "get_buffer", "get_extra_state", "get_parameter", "get_submodule", "half", "ipu", "items", "keys",
    "load_state_dict", "modules", "mtia", "named_buffers", "named_children", "named_modules", "named_parameters",
    "parameters", "pop", "requires_grad_", "set_extra_state", "set_submodule", "share_memory", "smart_apply",
    "state_dict", "to", "to_empty", "train", "training", "type", "update", "values", "xpu", "zero_grad",
))
# fmt: on


class Writer(base.FormatWriter):
    suffix = "parquet"

    def check_schema(self) -> None:
        require_paddable(self.format, self.schema)
        _dataset_config(self.listed_folder, self.rows)  # refuses a folder without a name
        self.require_ids_below_2_53()  # FuxiCTR stacks ids and dense values into one matrix

    @property
    def key_type(self) -> np.dtype[Any]:
        is_narrow = all(slot.cardinality < 2**31 for slot in self.schema.slots)
        return np.dtype(np.int32 if is_narrow else np.int64)

    @property
    def bytes_per_row(self) -> int:
        return parquet.row_bytes(self._stored_schema, self.key_type)

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        columns = column_names(base.feature_names(self.schema)).values()
        groups = parquet.RowGroups(self._stored_schema, columns, self.key_type, part.rows)
        step = _STEP_IDS // (self.schema.most_ids + 1) + 1
        stored = (self._stored(batch) for _, batch in in_steps(batches, step, part.start))
        return [groups.write(self.folder, part.file_name(self.suffix), stored)]

    def dataset_files(self) -> list[Piece]:
        dataset_id, settings = _dataset_config(self.listed_folder, self.rows)
        text = json.dumps(_feature_map(dataset_id, self.schema), indent=1)
        return [
            write_text(self.folder, FEATURE_MAP_NAME, text + "\n"),
            write_text(self.folder, CONFIG_NAME, dump_yaml({dataset_id: settings})),
        ]

    @cached_property
    def _tables(self) -> dict[str, EmbeddingTable]:
        return _tables_of(self.schema.slots)

    @cached_property
    def _stored_schema(self) -> Schema:
        return _stored_schema(self.schema, self._tables)

    def _stored(self, batch: Batch) -> Batch:
        columns: list[Ids] = []
        for slot, ids in zip(self.schema.slots, batch.ids, strict=True):
            table = self._tables[slot.name]
            if isinstance(ids, MultiHot) and slot.is_padded:
                ids = _without_last_zeros(ids.values.reshape(-1, slot.max_hot))
            if table.has_padding:
                values = values_of(ids).astype(self.key_type)
                values[values == 0] = table.unknown_id
                ids = MultiHot(values, ids.offsets) if isinstance(ids, MultiHot) else values
            if isinstance(ids, MultiHot):
                length = _sequence_length(slot)
                ids = MultiHot(padded(ids, length).ravel(), np.arange(len(batch) + 1) * length)
            columns.append(ids)
        return replace(batch, ids=tuple(columns))


def _without_last_zeros(lists: NDArray[np.integer[Any]]) -> MultiHot:
    """Take off what `pad` adds. A zero that another id follows is no padding, but an unknown item."""
    is_item = np.logical_or.accumulate(lists[:, ::-1] != 0, axis=1)[:, ::-1]
    return from_counts(lists[is_item], is_item.sum(axis=1))


class Reader(parquet.Reader):
    def stored_names(self) -> dict[str, str]:
        return column_names(self.chunks[0].features)

    def batch_of(self, rows: parquet.ArrowRows) -> Batch:
        batch = rows.batch(_stored_schema(self.schema, self._tables))
        columns: list[Ids] = []
        for slot, ids in zip(self.schema.slots, batch.ids, strict=True):
            table = self._tables[slot.name]
            if isinstance(ids, MultiHot) and not slot.is_padded:
                kept = np.flatnonzero(ids.values)
                ids = MultiHot(ids.values[kept], kept.searchsorted(ids.offsets).astype(np.int64))
            if table.has_padding:
                values = np.where(values_of(ids) == table.unknown_id, 0, values_of(ids))
                ids = MultiHot(values, ids.offsets) if isinstance(ids, MultiHot) else values
            if fault := first_fault(slot, ids):
                raise rows.fault(*fault)
            columns.append(ids)
        return replace(batch, ids=tuple(columns))

    @cached_property
    def _tables(self) -> dict[str, EmbeddingTable]:
        """Work out the tables from the spec, since a slot that is left out may still share one."""
        slots = {slot.name: slot for slot in self.schema.slots}
        for name, feature in self.spec.features.items():
            if isinstance(feature.cardinality, int) and isinstance(feature.hotness, tuple):
                slots[name] = Slot(name, feature.cardinality, *feature.hotness, feature.vocabulary)
            elif name in slots:
                raise self.spec.fault(f"feature_spec.{name}", "fuxictr needs its cardinality and hotness")
        return _tables_of(list(slots.values()))


@dataclass(frozen=True)
class EmbeddingTable:
    """The embedding table of a slot, or of all slots that share a vocabulary."""

    owner: str  # the first of its slots
    cardinality: int
    has_padding: bool  # a sequence uses it, so 0 is padding

    @property
    def unknown_id(self) -> int:
        """What a table with padding stores for id 0: the id after the last, where FuxiCTR itself puts rare tokens."""
        return self.cardinality

    @property
    def size(self) -> int:
        return self.cardinality + 1 if self.has_padding else self.cardinality


def _tables_of(slots: Sequence[Slot]) -> dict[str, EmbeddingTable]:
    """Give each slot's table."""
    sharing: dict[int, list[Slot]] = {}
    for slot, owner in zip(slots, table_owners(slots), strict=True):
        sharing.setdefault(owner, []).append(slot)
    tables: dict[str, EmbeddingTable] = {}
    for group in sharing.values():
        cardinality = int(max(slot.cardinality for slot in group))
        table = EmbeddingTable(group[0].name, cardinality, not all(slot.is_one_hot for slot in group))
        tables |= {slot.name: table for slot in group}
    return tables


def _sequence_length(slot: Slot) -> int:
    return max(int(slot.max_hot), 1)


def _stored_schema(schema: Schema, tables: Mapping[str, EmbeddingTable]) -> Schema:
    """Describe the files' columns. A sequence has a `min_hot` of 0, so that one of length 1 is still a list."""
    slots = []
    for slot in schema.slots:
        hotness = (1, 1) if slot.is_one_hot else (0, _sequence_length(slot))
        slots.append(Slot(slot.name, tables[slot.name].size, *hotness))
    return replace(schema, slots=tuple(slots))


def column_names(features: Sequence[str]) -> dict[str, str]:
    """Map features to distinct names that FuxiCTR takes. A name that it takes already is kept."""
    names = {feature: _usable(feature) for feature in features}
    taken = {feature for feature, name in names.items() if name == feature}
    for feature, name in names.items():
        if name != feature:
            while name in taken:
                name += "_"
            taken.add(name)
            names[feature] = name
    return names


def _usable(feature: str) -> str:
    name = feature.removesuffix(".bin").replace(".", "_")
    is_taken = not name or name in _TAKEN_NAMES or name.startswith(("_", "register_"))
    return f"feature_{name}" if is_taken else name


def _feature_map(dataset_id: str, schema: Schema) -> dict[str, Any]:
    names, tables = column_names(base.feature_names(schema)), _tables_of(schema.slots)
    features: dict[str, dict[str, Any]] = {name: {"source": "", "type": "numeric"} for name in schema.dense}
    for slot in schema.slots:
        table = tables[slot.name]
        entry = features[slot.name] = {"source": "", "type": "categorical", "vocab_size": table.size}
        if not slot.is_one_hot:
            pooling = "layers.MaskedAveragePooling()"
            entry.update(type="sequence", max_len=_sequence_length(slot), feature_encoder=pooling)
        if table.has_padding:
            entry["padding_idx"] = 0
        if table.owner != slot.name:
            entry["share_embedding"] = names[table.owner]
    return {
        "dataset_id": dataset_id,
        "num_fields": len(features),
        "total_features": len(schema.dense) + sum(table.size for table in set(tables.values())),
        "input_length": sum(entry.get("max_len", 1) for entry in features.values()),
        "labels": [names[name] for name in schema.labels],
        "features": [{names[name]: entry} for name, entry in features.items()],
    }


def _dataset_config(folder: str, rows: Mapping[str, int]) -> tuple[str, dict[str, Any]]:
    """Give the dataset's id and settings. FuxiCTR looks for the feature map in <data_root>/<id>."""
    root, dataset_id = posixpath.split(folder)
    if not dataset_id:
        raise InputError("FuxiCTR names a dataset after its folder, so --path-prefix cannot be the root")
    settings: dict[str, Any] = {"data_root": root or ".", "data_format": "parquet", "streaming": True}
    for split, key in _DATA_KEYS.items():
        settings[key] = glob.escape(f"{folder}/{split}") if rows.get(split) else None  # it globs the path
    return dataset_id, settings
