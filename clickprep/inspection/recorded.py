"""What a manifest says of a dataset's features: their figures and vocabulary files, matched by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from clickprep_core.errors import InputError
from transcode.batch import Schema, Slot, table_owners
from transcode.dataset import Dataset
from transcode.manifest import MANIFEST_NAME, Manifest, vocabulary_name
from transcode.statistics import DenseStatistics, SlotStatistics, Statistics, steps_by_value


@dataclass(frozen=True)
class Recorded:
    """A manifest's statistics, by feature. Figures that it lacks are empty."""

    statistics: Statistics = field(default_factory=lambda: Statistics())
    clicks: dict[str, int] = field(default_factory=dict)  # by split, where there is one label
    days: dict[str, tuple[int, int]] = field(default_factory=dict)  # rows and clicks, by day or else by file
    is_binary: dict[str, bool] = field(default_factory=dict)  # by label
    steps: dict[str, list[Any]] = field(default_factory=dict)  # as a recipe has them, but fitted
    dense: dict[str, DenseStatistics] = field(default_factory=dict)
    slots: dict[str, SlotStatistics] = field(default_factory=dict)

    @property
    def counted(self) -> dict[str, SlotStatistics]:
        """The vocabularies that were counted over this dataset's logs, by the first slot of each."""
        return {name: slot for name, slot in self.slots.items() if "histogram" in slot}

    @property
    def dropped_negatives(self) -> int:
        return self.statistics.get("dropped_negatives", 0)

    def slot(self, name: str) -> SlotStatistics:
        return self.slots.get(name, {})

    @classmethod
    def of(cls, dataset: Dataset) -> Recorded:
        if dataset.manifest is None or not dataset.has_declared_features:
            return cls()
        return cls.of_manifest(dataset.folder, dataset.manifest, dataset.schema)

    @classmethod
    def of_manifest(cls, folder: Path, manifest: Manifest, schema: Schema) -> Recorded:
        manifest.require_sound(folder)
        try:
            recorded = cls._matched(manifest, schema) if "tokens" in manifest.statistics else cls()
            return replace(recorded, steps=_steps(manifest, schema))
        except (LookupError, ValueError, TypeError) as error:  # they do not fit the spec or the inputs
            raise InputError(f"{folder / MANIFEST_NAME}: damaged (statistics: {error!r})") from None

    @classmethod
    def _matched(cls, manifest: Manifest, schema: Schema) -> Recorded:
        statistics, has_rows = manifest.statistics, any(manifest.rows.values())
        labels = [each["binary"] for each in statistics["labels"]] or [True]
        days: dict[str, tuple[int, int]] = {}
        for each in manifest.inputs if manifest.command == "prepare" else ():
            rows, clicks = days.get(name := str(each["day"] or each["path"]), (0, 0))
            days[name] = rows + each["rows"], clicks + each["clicks"]
        return cls(
            statistics=statistics,
            clicks={
                split: statistics["clicks"][split] for split in manifest.rows if has_rows and labels == [True]
            },
            days=days,
            is_binary=dict(zip(schema.labels, labels, strict=True)),
            dense=dict(zip(schema.dense, statistics["dense"], strict=True)) if has_rows else {},
            slots=dict(zip((slot.name for slot in schema.slots), statistics["tokens"], strict=True)),
        )


def _steps(manifest: Manifest, schema: Schema) -> dict[str, list[Any]]:
    if manifest.transform is None or manifest.transform["has_roles"]:
        return {}
    features = (*schema.dense, *(slot.name for slot in schema.slots))
    steps = dict(zip(features, map(list, steps_by_value(manifest.transform)), strict=True))
    if manifest.labelled and (labels := manifest.transform["labels"]):
        steps = dict(zip(schema.labels, map(list, labels.values()), strict=True)) | steps
    return steps


@dataclass(frozen=True)
class VocabularyFile:
    path: Path
    slots: tuple[Slot, ...]  # the manifest has its counts under the first

    def first_id(self, file: Any) -> int:
        """Read where the ids of the opened file begin. Those below are for missing and unknown tokens."""
        head = next(file.iter_batches(1, columns=["id"], use_threads=False), None)
        if head is None:
            return self.slots[0].cardinality
        return max(head.to_pydict().get("id", [1])[0] or 1, 1)


def vocabularies_of(dataset: Dataset) -> list[VocabularyFile]:
    if not dataset.has_declared_features:
        return []
    return find_vocabularies(dataset.folder, dataset.manifest, dataset.schema.slots)


def find_vocabularies(folder: Path, manifest: Manifest | None, slots: Sequence[Slot]) -> list[VocabularyFile]:
    """Find the vocabulary files. Each is named after its first slot; hashes and buckets have none."""
    sharers: dict[str, list[Slot]] = {}
    for slot, first in zip(slots, table_owners(slots), strict=True):
        sharers.setdefault(vocabulary_name(first), []).append(slot)
    return [
        VocabularyFile(folder / name, tuple(own))
        for name, own in sharers.items()
        if (name in manifest.files if manifest else (folder / name).is_file())
    ]
