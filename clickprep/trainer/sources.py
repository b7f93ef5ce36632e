"""Opening the rows that a run uses, and setting validation rows apart from those it learns from."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clickprep.synthetic.rows import SyntheticRows, schema_from_sizes
from clickprep.trainer.data import RowSource, TorchDataset
from clickprep.trainer.settings import Settings
from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.progress import log
from transcode.batch import PlanDigest
from transcode.dataset import Dataset, open_dataset

_MOST_SYNTHETIC_TEST_ROWS = _MOST_HELD_OUT_ROWS = 1_000_000


def open_source(dataset: str | Path | None, given: Mapping[str, Any]) -> tuple[RowSource, PlanDigest]:
    """Open the rows, and give the digest of their plan as far as it is known."""

    def setting(name: str) -> Any:
        return given.get(name, getattr(Settings, name))

    is_synthetic = setting("dataset_type") == "synthetic_gpu"
    if is_synthetic and not setting("synthetic_dataset_use_feature_spec"):
        schema = schema_from_sizes(
            dense_dim=setting("synthetic_dataset_numerical_features"),
            slot_sizes=setting("synthetic_dataset_table_sizes"),
        )
    elif dataset is None:
        raise InputError("name the dataset: a folder, a feature spec or a file list")
    else:
        location, spec = Location.of(dataset), setting("feature_spec") or ""
        opened = open_dataset(spec if spec.startswith("/") else (location / spec).address)
        if not is_synthetic:
            if opened.manifest and not opened.manifest.labelled:
                raise InputError(
                    f"{location} was made from logs without labels, so it cannot be trained on or scored"
                )
            return opened, opened.manifest.plan_digest if opened.manifest else PlanDigest()
        schema = opened.schema
    rows = setting("synthetic_dataset_num_entries")
    counts = {"train": rows} | dict.fromkeys(("test", "validation"), min(rows, _MOST_SYNTHETIC_TEST_ROWS))
    synthetic = SyntheticRows(schema, counts, seed=setting("seed"))
    return synthetic, PlanDigest(synthetic.digest)


def kept_negatives(source: RowSource) -> float:
    return source.manifest.kept_negatives if isinstance(source, Dataset) and source.manifest else 1.0


def rows_in(source: RowSource, split: str) -> int:
    return source.rows(split) if split in source.splits else 0


def unsharded(source: RowSource, split: str, batch_size: int, **more: Any) -> TorchDataset:
    return TorchDataset(source, split, batch_size=batch_size, rank=0, world_size=1, **more)


def train_and_validation(source: RowSource, settings: Settings) -> tuple[TorchDataset, TorchDataset | None]:
    """Open both splits. If a setting needs validation rows and there are none, hold out the end of train."""
    stop, validation = source.rows("train"), None
    if rows_in(source, "validation"):
        validation = unsharded(source, "validation", settings.test_batch_size)
    elif stop > 1 and (settings.patience or settings.test_freq or settings.auc_threshold is not None):
        stop -= min(max(stop // 10, 1), _MOST_HELD_OUT_ROWS)
        validation = unsharded(source, "train", settings.test_batch_size, start=stop)
        log.info(f"the dataset has no validation rows; the last {validation.rows:,} of train serve as such")
    order = {"shuffle": settings.shuffle_batch_order, "seed": settings.seed}
    return unsharded(source, "train", settings.batch_size, stop=stop, **order), validation
