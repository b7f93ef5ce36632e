"""Checkpoints: a NumPy archive of the weights, with a JSON header. Loading one unpickles nothing."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from clickprep.serving.transform import Transform
from clickprep.trainer.model import MODEL_SETTINGS, Dlrm, ModelLayout
from clickprep.trainer.objective import Target
from clickprep.trainer.settings import Settings, as_flag_value, checked_settings
from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.durable import replacing
from clickprep_core.errors import InputError
from clickprep_core.location import local_path
from clickprep_core.progress import log
from preproc.features.steps.ids import Hash
from preproc.work.files import parquet_batches
from transcode.batch import PlanDigest, Schema
from transcode.dataset import Dataset
from transcode.upgrade import BAD_DOCUMENT, upgraded_checkpoint

FORMAT_VERSION = 3  # transcode/upgrade.py reads the earlier ones
_VERSION_KEY = "clickprep_checkpoint_version"
_UNNAMED = {"", "label"}  # NVIDIA's default name says nothing of what a label is
_REMEDY = "encode the logs with `clickprep prepare --vocabulary TRAINING_DATASET`"


@dataclass(frozen=True)
class ModelInputs:
    """What the weights were trained to take."""

    digest: PlanDigest
    cardinalities: list[int]
    dense_features: int

    @classmethod
    def of(cls, schema: Schema, digest: PlanDigest) -> ModelInputs:
        return cls(digest, [slot.cardinality for slot in schema.slots], len(schema.dense))


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's header. The weights stay in the file until they are loaded."""

    path: Path
    settings: dict[str, Any]  # those of MODEL_SETTINGS
    inputs: ModelInputs
    layout: ModelLayout

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        with _archive(path) as archive:
            header = json.loads(archive["header"].item())
            if header[_VERSION_KEY] <= FORMAT_VERSION:
                header = header if header[_VERSION_KEY] == FORMAT_VERSION else upgraded_checkpoint(header)
                shape = {name: header["model"][name] for name in MODEL_SETTINGS}
                inputs = msgspec.convert(header["inputs"], ModelInputs)
                slots = len(inputs.cardinalities)
                layout = msgspec.convert(header["layout"], ModelLayout)
                tables = set(layout.tables)
                if {len(layout.tables), len(layout.padded)} != {slots} or tables != set(range(len(tables))):
                    raise ValueError("its tables do not match its features")
                return cls(path, dict.fromkeys(shape) | checked_settings(shape), inputs, layout)
        raise InputError(
            f"{path}: format version {header[_VERSION_KEY]} is newer than this clickprep; upgrade it"
        )

    def require_inputs(self, schema: Schema, digest: PlanDigest, has_labels: bool = True) -> None:
        """Refuse a dataset unless it has the plan that the model was trained with, or extends its vocabulary."""
        path, saved = self.path, self.inputs
        if saved.dense_features != len(schema.dense):
            raise InputError(
                f"{path} takes {saved.dense_features} dense features, and the dataset has {len(schema.dense)}"
            )
        old, new = saved.cardinalities, [slot.cardinality for slot in schema.slots]
        is_extended = saved.digest.vocabulary in digest.extends and len(old) == len(new)
        if not (all(a <= b for a, b in zip(old, new, strict=True)) if is_extended else old == new):
            raise self._other_vocabulary()
        if has_labels:
            self._targets_in(schema)
        self.require_plan(digest, [*schema.dense, *(slot.name for slot in schema.slots)])
        if None in (saved.digest.vocabulary, digest.vocabulary):
            log.warning(
                f"{path}: no vocabulary is on record for one side; only the table sizes were compared"
            )

    def require_plan(self, digest: PlanDigest, names: Sequence[str] = ()) -> None:
        """Compare what both sides have on record. `names` are those of the other side's features."""
        saved = self.inputs.digest
        is_known = saved.vocabulary and digest.vocabulary
        if is_known and saved.vocabulary not in (digest.vocabulary, *digest.extends):
            raise self._other_vocabulary()
        if saved.features and digest.features and saved.features != digest.features:
            pairs = zip(names, saved.features, digest.features, strict=False)
            name = next((name for name, old, new in pairs if old != new), "a feature")
            raise InputError(f"{self.path} was trained with other columns or steps for {name}; {_REMEDY}")
        if digest.labels and not set(saved.labels) <= set(digest.labels):
            names = [target.name for target in self.layout.targets]
            raise InputError(
                f"{self.path} predicts {', '.join(names)} as made from other columns or steps; {_REMEDY}"
            )

    def applied_to(self, given: dict[str, Any]) -> dict[str, Any]:
        """Add the model's settings to those that the user gave, which must agree with them."""
        for name, value in self.settings.items():
            if given.get(name, value) != value:
                raise InputError(
                    f"--{name} is {as_flag_value(given[name])}, but {self.path} has {as_flag_value(value)}; "
                    "leave it out"
                )
        return given | self.settings

    def layout_for(self, schema: Schema) -> ModelLayout:
        targets = self._targets_in(schema)
        if len(targets) < len(schema.labels):
            names = ", ".join(target.name for target in targets)
            log.info(f"{self.path} predicts only {names}; other labels are left out")
        return replace(self.layout, targets=targets)

    def _targets_in(self, schema: Schema) -> tuple[Target, ...]:
        """Match the model's outputs to the labels by name. A single output takes the first if either is unnamed."""
        targets = self.layout.targets
        absent = [target.name for target in targets if target.name not in schema.labels]
        if not absent:
            return targets
        if len(targets) > 1 or not {absent[0], schema.labels[0]} & _UNNAMED:
            raise InputError(
                f"{self.path} predicts the label {absent[0]}, and the dataset has only {', '.join(schema.labels)}"
            )
        return (replace(targets[0], name=schema.labels[0]),)

    def _other_vocabulary(self) -> InputError:
        return InputError(
            f"{self.path} was trained with another vocabulary, so these ids mean other tokens to it; {_REMEDY}"
        )

    def load_weights(self, model: Dlrm, settings: Settings, fitted: Dataset | Transform | None) -> None:
        """Load one array at a time, so that the tables are never held twice.

        The tokens that an extended vocabulary in `fitted` adds start as the id that they had while they were unknown.
        """
        rows = self.layout.table_rows(self.inputs.cardinalities, settings)
        tables = {_table_name(index): index for index in range(len(rows))}
        with _archive(self.path) as archive:
            for name, weights in _named_weights(model).items():
                saved = torch.from_numpy(archive[name])
                old = weights[: rows[tables[name]]] if name in tables else weights
                if saved.shape != old.shape:
                    raise ValueError(f"{name} has the shape {list(saved.shape)}")
                old.copy_(saved)
                if name in tables:
                    self._add_new_ids(model, tables[name], fitted, settings.mode == "train")

    def _add_new_ids(self, model: Dlrm, table: int, fitted: Dataset | Transform | None, trains: bool) -> None:
        """For training, new ids get copies of their former ids' rows. For scoring, they are mapped to those ids."""
        slots = [at for at, own in enumerate(self.layout.tables) if own == table]
        size, new_size = self.inputs.cardinalities[slots[0]], model.embeddings.slots[slots[0]].cardinality
        if new_size == size:
            return
        weights = model.embeddings.tables[table]
        former = torch.from_numpy(_unknown_ids(fitted, slots[0], range(size, new_size))).to(weights.device)
        if not trains:
            ids = torch.cat([torch.arange(size, device=weights.device), former])
            model.embeddings.former_ids |= dict.fromkeys(slots, ids)
            return
        former = former[: len(weights[size:])]  # a capped table has rows for only some
        is_no_item = not former.any() and all(self.layout.padded[at] for at in slots)
        weights[size:] = 0 if is_no_item else weights[former]  # in a padded list, id 0 adds nothing


def digest_of(dataset: Dataset) -> PlanDigest:
    """A dataset that clickprep did not write has no plan on record."""
    return dataset.manifest.plan_digest if dataset.manifest else PlanDigest()


def checkpoint_file(path: str) -> Path:
    """Find the file that `path` means. It may be a folder, as with NVIDIA's flags."""
    place = local_path(path)
    return place / "checkpoint.npz" if path.endswith(os.sep) or place.is_dir() else place


def save_checkpoint(path: Path, model: Dlrm, settings: Settings, inputs: ModelInputs) -> None:
    header = {
        _VERSION_KEY: FORMAT_VERSION,
        "model": {name: getattr(settings, name) for name in MODEL_SETTINGS},
        "inputs": asdict(inputs),
        "layout": asdict(model.layout),
    }
    arrays: dict[str, Any] = {name: weights.cpu().numpy() for name, weights in _named_weights(model).items()}
    with replacing(path, sync=settings.sync) as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays)


def is_checkpoint(path: Path) -> bool:
    try:
        Checkpoint.read(path)
    except InputError:
        return False
    return True


def _named_weights(model: Dlrm) -> dict[str, torch.Tensor]:
    """Give views of the weights as a checkpoint holds them, with each table as an array of its own."""
    weights = model.state_dict()
    del weights["embeddings.weight"]
    return weights | {_table_name(index): table for index, table in enumerate(model.embeddings.tables)}


def _table_name(index: int) -> str:
    return f"embeddings.tables.{index}"


def _unknown_ids(fitted: Dataset | Transform | None, slot: int, ids: range) -> NDArray[np.int64]:
    """Give the ids that the tokens of these `ids` get from a vocabulary that lacks them."""
    slots = fitted.manifest.statistics.get("tokens", []) if fitted and fitted.manifest else []
    if not fitted or not slots or not (unknown := slots[slot].get("unknown")):
        return np.zeros(len(ids), np.int64)
    found = []
    for batch in parquet_batches(fitted.folder / str(slots[slot]["vocabulary"])):
        own = to_numpy(batch["id"])
        found.append(Hash(unknown + 1).ids_of(batch["token"])[(own >= ids.start) & (own < ids.stop)])
    return np.concatenate(found).astype(np.int64)


@contextmanager
def _archive(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            yield archive
    except (zipfile.BadZipFile, EOFError, *BAD_DOCUMENT) as error:
        raise InputError(f"{path}: damaged, or not a clickprep checkpoint ({error})") from None
