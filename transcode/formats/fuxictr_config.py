"""Describing a dataset to FuxiCTR: its columns' names, its embedding tables, the feature map and the config."""

from __future__ import annotations

import glob
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clickprep_core.errors import InputError
from transcode.batch import Schema, Slot
from transcode.formats import base

FEATURE_MAP_NAME = "feature_map.json"
CONFIG_NAME = "dataset_config.yaml"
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


@dataclass(frozen=True)
class EmbeddingTable:
    """The embedding table of a slot, or of all slots that share a vocabulary."""

    owner: str  # the first of its slots
    cardinality: int
    is_padded: bool  # a sequence uses it, so 0 is padding

    @property
    def unknown_id(self) -> int:
        """What a padded table stores for id 0: the id after the last, where FuxiCTR itself puts rare tokens."""
        return self.cardinality

    @property
    def size(self) -> int:
        return self.cardinality + 1 if self.is_padded else self.cardinality


def tables_of(slots: Sequence[Slot]) -> dict[str, EmbeddingTable]:
    """Give each slot's table."""
    sharing: dict[str | int, list[Slot]] = defaultdict(list)
    for index, slot in enumerate(slots):
        sharing[index if slot.vocabulary is None else slot.vocabulary].append(slot)
    tables: dict[str, EmbeddingTable] = {}
    for group in sharing.values():
        cardinality = int(max(slot.cardinality for slot in group))
        table = EmbeddingTable(group[0].name, cardinality, not all(slot.is_one_hot for slot in group))
        tables |= {slot.name: table for slot in group}
    return tables


def sequence_length(slot: Slot) -> int:
    return max(int(slot.max_hot), 1)


def stored_schema(schema: Schema, tables: Mapping[str, EmbeddingTable]) -> Schema:
    """Describe the files' columns. A sequence has a `min_hot` of 0, so that one of length 1 is still a list."""
    slots = []
    for slot in schema.slots:
        hotness = (1, 1) if slot.is_one_hot else (0, sequence_length(slot))
        slots.append(Slot(slot.name, tables[slot.name].size, *hotness))
    return replace(schema, slots=tuple(slots))


def column_names(features: Sequence[str]) -> dict[str, str]:
    """Map features to distinct names that FuxiCTR takes. Those that it takes as they are stay so."""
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


def feature_map(dataset_id: str, schema: Schema) -> dict[str, Any]:
    names, tables = column_names(base.feature_names(schema)), tables_of(schema.slots)
    features: dict[str, dict[str, Any]] = {name: {"source": "", "type": "numeric"} for name in schema.dense}
    for slot in schema.slots:
        table = tables[slot.name]
        entry = features[slot.name] = {"source": "", "type": "categorical", "vocab_size": table.size}
        if not slot.is_one_hot:
            pooling = "layers.MaskedAveragePooling()"
            entry.update(type="sequence", max_len=sequence_length(slot), feature_encoder=pooling)
        if table.is_padded:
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


def dataset_config(folder: str, rows: Mapping[str, int]) -> tuple[str, dict[str, Any]]:
    """Give the dataset's id and settings. FuxiCTR looks for the feature map in <data_root>/<id>."""
    root, dataset_id = posixpath.split(folder)
    if not dataset_id:
        raise InputError("FuxiCTR names a dataset after its folder, so --path-prefix cannot be the root")
    settings: dict[str, Any] = {"data_root": root or ".", "data_format": "parquet", "streaming": True}
    for split, key in _DATA_KEYS.items():
        settings[key] = glob.escape(f"{folder}/{split}") if rows.get(split) else None  # it globs the path
    return dataset_id, settings
