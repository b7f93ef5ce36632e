"""`train`: from a dataset and settings to scores on test."""

from __future__ import annotations

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from clickprep.trainer import checkpoint
from clickprep.trainer.data import RowSource
from clickprep.trainer.device import (
    TABLE_SIZE_ADVICE,
    choose_device,
    cpu_threads,
    require_one_process,
    require_room,
    seeded,
)
from clickprep.trainer.layout import ModelLayout, corrected_for, fitted_targets, mean_weight
from clickprep.trainer.loop import TrainingLoop
from clickprep.trainer.model import Dlrm
from clickprep.trainer.objective import Objective
from clickprep.trainer.outputs import Result, RunLog
from clickprep.trainer.run_settings import (
    fitted_settings,
    given_settings,
    log_settings,
    require_runnable,
    with_saved_model,
)
from clickprep.trainer.scoring import Scores, score, time_inference
from clickprep.trainer.settings import Settings
from clickprep.trainer.sources import (
    kept_negatives,
    open_source,
    rows_in,
    train_and_validation,
    unsharded,
)
from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.progress import log
from transcode.batch import Schema
from transcode.dataset import Dataset


def train(dataset: str | Path | None = None, *, preset: str | Path | None = None, **settings: Any) -> Result:
    """Train a DLRM on `dataset` and score it on the test split.

    `settings` are the fields of `clickprep.trainer.settings.Settings`, named like the flags. They override those of
    `preset`, a YAML file or the name of a bundled one. What neither sets is fitted to the dataset.
    """
    require_one_process()
    given = given_settings(preset, settings)
    device = choose_device(given.get("base_device"))
    source, digest = open_source(dataset, given)
    inputs = checkpoint.ModelInputs.of(source.schema, digest)
    saved = None
    if "load_checkpoint_path" in given:
        saved = checkpoint.Checkpoint.read(checkpoint.checkpoint_file(given["load_checkpoint_path"]))
        saved.require_inputs(source.schema, digest)
        given = with_saved_model(given, saved)
    chosen = fitted_settings(given | {"base_device": str(device)}, source.schema, rows_in(source, "train"))
    require_runnable(source, chosen)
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


def _layout(source: RowSource, settings: Settings, saved: checkpoint.Checkpoint | None) -> ModelLayout:
    schema = source.schema
    layout = saved.layout_for(schema) if saved else ModelLayout.of(schema, fitted_targets(source, settings))
    if settings.mode == "train":
        layout = replace(layout, targets=corrected_for(layout.targets, schema, kept_negatives(source)))
    numbers = [target.name for target in layout.targets if not target.is_binary]
    if saved and (others := set(settings.regression_label_names) - set(numbers)):
        raise InputError(f"--regression_labels: {saved.path} does not predict {min(others)} as a number")
    if numbers:
        log.info(f"learnt as numbers, by squared error: {', '.join(numbers)}")
    if settings.auc_threshold is not None and len(numbers) == len(layout.targets):
        raise InputError("--auc_threshold needs a label of 0 and 1, and the model predicts only numbers")
    return layout


def _run(
    model: Dlrm, source: RowSource, inputs: checkpoint.ModelInputs, settings: Settings, run_log: RunLog
) -> Result:
    device = next(model.parameters()).device
    if settings.mode == "inference_benchmark":
        return _benchmark(model, source, settings, device)
    test = unsharded(source, "test", settings.test_batch_size)
    if settings.mode == "test":
        started = time.perf_counter()
        scores = score(model, test, device, settings.amp)
        return _result(scores, 0, test.rows / (time.perf_counter() - started))
    loop = TrainingLoop(model, settings, device, run_log)
    objective = Objective(model.layout.targets, source.schema, mean_weight(source), kept_negatives(source))
    loop.run(objective, *train_and_validation(source, settings))
    if settings.save_checkpoint_path:
        checkpoint.save(checkpoint.checkpoint_file(settings.save_checkpoint_path), model, settings, inputs)
    return _result(score(model, test, device, settings.amp), loop.step, loop.rows_per_second)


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
        batches = unsharded(source, "test", batch_size, stop=rows - rows % batch_size, prefetch=0)
        latencies.append(time_inference(model, batches, device, settings.amp, **steps))
    return Result(latencies=tuple(latencies))
