"""`train`: from a dataset and settings to scores on test."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from clickprep.synthetic.rows import SyntheticRows, schema_from_sizes
from clickprep.trainer.checkpoint import (
    Checkpoint,
    ModelInputs,
    checkpoint_file,
    digest_of,
    is_checkpoint,
    save_checkpoint,
)
from clickprep.trainer.data import RowSource, TorchDataset, rows_in
from clickprep.trainer.device import (
    TABLE_SIZE_ADVICE,
    choose_device,
    cpu_threads,
    require_one_process,
    require_room,
    seeded,
)
from clickprep.trainer.loop import TrainingLoop
from clickprep.trainer.model import Dlrm, ModelLayout
from clickprep.trainer.objective import Objective, corrected_for, fitted_targets, mean_weight
from clickprep.trainer.outputs import Result, RunLog, require_writable
from clickprep.trainer.run_settings import fitted_settings, given_settings, log_settings
from clickprep.trainer.scoring import Scores, score, time_inference
from clickprep.trainer.settings import Settings
from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.location import Location, local_path
from clickprep_core.progress import log
from transcode.batch import PlanDigest, Schema
from transcode.dataset import Dataset, open_dataset

_MOST_SYNTHETIC_TEST_ROWS = _MOST_HELD_OUT_ROWS = 1_000_000


def train(dataset: str | Path | None = None, *, preset: str | Path | None = None, **settings: Any) -> Result:
    """Train a DLRM on `dataset` and score it on the test split.

    `settings` are the fields of `clickprep.trainer.settings.Settings`, named like the flags. They override those of
    `preset`, a YAML file or the name of a bundled one. What neither sets is fitted to the dataset.
    """
    require_one_process()
    given = given_settings(preset, settings)
    device = choose_device(given.get("base_device"))
    source, digest = _open_source(dataset, given)
    inputs = ModelInputs.of(source.schema, digest)
    saved = None
    if "load_checkpoint_path" in given:
        saved = Checkpoint.read(checkpoint_file(given["load_checkpoint_path"]))
        saved.require_inputs(source.schema, digest)
        given = saved.applied_to(given)
    chosen = fitted_settings(given | {"base_device": str(device)}, source.schema, rows_in(source, "train"))
    _require_runnable(source, chosen)
    log_settings(chosen)
    layout = _layout(source, chosen, saved)
    run_log, result = RunLog(chosen), None
    try:
        model = _model(source.schema, chosen, layout, device)
        if saved:
            saved.load_weights(model, chosen, source if isinstance(source, Dataset) else None)
        batch_size = chosen.batch_size if chosen.mode == "train" else chosen.test_batch_size
        with cpu_threads(batch_size * sum(weights.numel() for weights in model.mlp_parameters())):
            result = _run(model, source, inputs, chosen, run_log)
    except torch.cuda.OutOfMemoryError:
        raise ClickprepError(
            f"{device} is out of memory; lower the batch sizes, {TABLE_SIZE_ADVICE}"
        ) from None
    finally:
        run_log.save(asdict(result) if result else None)
    return result


def _open_source(dataset: str | Path | None, given: Mapping[str, Any]) -> tuple[RowSource, PlanDigest]:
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
            return opened, digest_of(opened)
        schema = opened.schema
    rows = setting("synthetic_dataset_num_entries")
    counts = {"train": rows} | dict.fromkeys(("test", "validation"), min(rows, _MOST_SYNTHETIC_TEST_ROWS))
    synthetic = SyntheticRows(schema, counts, seed=setting("seed"))
    return synthetic, PlanDigest(synthetic.digest)


def _kept_negatives(source: RowSource) -> float:
    """Give the share of the rows without a click that `prepare` kept in train."""
    return source.manifest.kept_negatives if isinstance(source, Dataset) and source.manifest else 1.0


def _require_runnable(source: RowSource, settings: Settings) -> None:
    if not source.schema.labels:
        raise InputError("the dataset has no label")
    if settings.mode == "test" and not settings.load_checkpoint_path:
        raise InputError("--mode test needs --load_checkpoint_path")
    for split in ("train", "test") if settings.mode == "train" else ("test",):
        if not rows_in(source, split):
            raise InputError(f"the dataset has no {split} rows, which --mode {settings.mode} needs")
    for name in filter(None, (settings.load_checkpoint_path, settings.save_checkpoint_path)):
        if settings.log_path and checkpoint_file(name).resolve() == local_path(settings.log_path).resolve():
            raise InputError(f"--log_path would overwrite the checkpoint {name}; choose another path")
    if settings.save_checkpoint_path:
        if settings.mode != "train":
            raise InputError(f"--mode {settings.mode} trains nothing; leave out --save_checkpoint_path")
        require_writable(checkpoint_file(settings.save_checkpoint_path), "checkpoint", is_checkpoint)


def _layout(source: RowSource, settings: Settings, saved: Checkpoint | None) -> ModelLayout:
    schema = source.schema
    layout = saved.layout_for(schema) if saved else ModelLayout.of(schema, fitted_targets(source, settings))
    if settings.mode == "train":
        layout = replace(layout, targets=corrected_for(layout.targets, schema, _kept_negatives(source)))
    numbers = [target.name for target in layout.targets if not target.is_binary]
    if saved and (others := set(settings.regression_label_names) - set(numbers)):
        raise InputError(f"--regression_labels: {saved.path} does not predict {min(others)} as a number")
    if numbers:
        log.info(f"learnt as numbers, by squared error: {', '.join(numbers)}")
    if settings.auc_threshold is not None and len(numbers) == len(layout.targets):
        raise InputError("--auc_threshold needs a label of 0 and 1, and the model predicts only numbers")
    return layout


def _run(model: Dlrm, source: RowSource, inputs: ModelInputs, settings: Settings, run_log: RunLog) -> Result:
    device = next(model.parameters()).device
    if settings.mode == "inference_benchmark":
        return _benchmark(model, source, settings, device)
    test = _unsharded(source, "test", settings.test_batch_size)
    if settings.mode == "test":
        started = time.perf_counter()
        scores = score(model, test, device, settings.amp)
        return _result(scores, 0, test.rows / (time.perf_counter() - started))
    loop = TrainingLoop(model, settings, device, run_log)
    objective = Objective(model.layout.targets, source.schema, mean_weight(source), _kept_negatives(source))
    loop.run(objective, *_train_and_validation(source, settings))
    if settings.save_checkpoint_path:
        save_checkpoint(checkpoint_file(settings.save_checkpoint_path), model, settings, inputs)
    return _result(score(model, test, device, settings.amp), loop.step, loop.rows_per_second)


def _unsharded(source: RowSource, split: str, batch_size: int, **more: Any) -> TorchDataset:
    return TorchDataset(source, split, batch_size=batch_size, rank=0, world_size=1, **more)


def _train_and_validation(source: RowSource, settings: Settings) -> tuple[TorchDataset, TorchDataset | None]:
    """Open both splits. If a setting needs validation rows and there are none, hold out the end of train."""
    stop, validation = source.rows("train"), None
    if rows_in(source, "validation"):
        validation = _unsharded(source, "validation", settings.test_batch_size)
    elif stop > 1 and (settings.patience or settings.test_freq or settings.auc_threshold is not None):
        stop -= min(max(stop // 10, 1), _MOST_HELD_OUT_ROWS)
        validation = _unsharded(source, "train", settings.test_batch_size, start=stop)
        log.info(f"the dataset has no validation rows; the last {validation.rows:,} of train serve as such")
    order = {"shuffle": settings.shuffle_batch_order, "seed": settings.seed}
    return _unsharded(source, "train", settings.batch_size, stop=stop, **order), validation


def _result(scores: dict[str, Scores], steps: int, rows_per_second: float | None) -> Result:
    return Result(next(iter(scores.values())), steps, rows_per_second, test_by_label=scores)


def _model(schema: Schema, settings: Settings, layout: ModelLayout, device: torch.device) -> Dlrm:
    copies = 1
    if settings.mode == "train" and settings.tables_use_adam and not settings.freeze_embeddings:
        copies += 2  # Adam's moments
    if settings.mode == "train" and settings.patience:
        copies += 1  # the best weights so far
    rows = layout.table_rows([slot.cardinality for slot in schema.slots], settings)
    require_room(4 * settings.embedding_dim * sum(rows), copies, device)
    # Made on the device, as a GPU's tables may not fit the host.
    with seeded(device, settings.seed), device:
        return Dlrm(schema, settings, layout)


def _benchmark(model: Dlrm, source: RowSource, settings: Settings, device: torch.device) -> Result:
    rows, latencies = source.rows("test"), []
    steps = {"warmup_steps": settings.benchmark_warmup_steps, "steps": settings.inference_benchmark_steps}
    for size in settings.inference_benchmark_batch_sizes:
        if size > rows:
            log.warning(f"test has only {rows:,} rows; timing a batch of that many in place of {size:,}")
        batch_size = min(size, rows)
        # Without prefetching, so that no reader competes with the model that is being timed.
        batches = _unsharded(source, "test", batch_size, stop=rows - rows % batch_size, prefetch=0)
        latencies.append(time_inference(model, batches, device, settings.amp, **steps))
    return Result(latencies=tuple(latencies))
