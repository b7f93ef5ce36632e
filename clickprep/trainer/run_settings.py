"""Completing a run's settings: from flags and a preset, and with values that fit the dataset."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from clickprep.trainer.model import MODEL_SETTINGS
from clickprep.trainer.settings import WITHOUT_EFFECT, Settings, as_flag_value, checked_settings
from clickprep_core.errors import InputError, errors_in
from clickprep_core.progress import log
from feature_spec.yaml_file import load_preset
from transcode.batch import Schema

_FEW_ROWS, _MANY_ROWS = 250_000, 20_000_000
_FEWEST_STEPS = 150  # tiny datasets get more epochs, to reach this
_MOST_EPOCHS = 20
# The tables learn more slowly under Adam, or they would memorise the rows of rare ids.
_ADAM_RATES = {"lr": 0.003, "embedding_lr": 0.001}
_SGD_RATE = 0.1
_LEAST_SGD_RATE = 0.1  # Adam diverges from this rate up, so a user who gives such a rate means SGD


def given_settings(preset: str | Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    given = checked_settings(settings)
    if preset is not None:
        path, document = load_preset("training", preset, "epochs: 2")
        with errors_in(path):
            given = checked_settings(document) | given
    if ignored := [f"--{name}" for name in WITHOUT_EFFECT if given.pop(name, None) is not None]:
        log.info(f"{', '.join(ignored)}: no effect, as this trainer uses plain PyTorch in one process")
    if given.get("interaction_op") == "cuda_dot":
        log.info("--interaction_op cuda_dot: using dot, which computes the same")
        given["interaction_op"] = "dot"
    return given


def log_settings(settings: Settings) -> None:
    """Print what was fitted or changed, as flags that would repeat the run."""
    shown = [
        f"--{f.name}={as_flag_value(value)}"
        for f in fields(Settings)
        if (value := getattr(settings, f.name)) != f.default
        and (settings.mode == "train" or f.default is not MISSING or f.name in MODEL_SETTINGS)
    ]
    log.info(f"settings: {shlex.join(shown)}")


def fitted_settings(given: Mapping[str, Any], schema: Schema, rows: int) -> Settings:
    """Complete `given` with values that suit `rows` rows of train."""
    values = dict(given)
    _fit_model(values, schema, rows)
    _fit_optimizer(values)
    _fit_steps(values, max(rows, 1))
    settings = Settings(**values)
    _check(settings, schema)
    return settings


def _fit_model(values: dict[str, Any], schema: Schema, rows: int) -> None:
    is_large = rows >= _MANY_ROWS
    if "bottom_mlp_sizes" in values:
        values.setdefault("embedding_dim", values["bottom_mlp_sizes"][-1])
    width = values.setdefault("embedding_dim", 32 if is_large else 16)
    values.setdefault("bottom_mlp_sizes", (512, 256, width) if is_large else (64, width))
    values.setdefault("top_mlp_sizes", (512, 256, 1) if is_large else (128, 64, 1))
    # A dot interaction sees ids only in pairs, so it needs more rows, above all without a bottom MLP.
    values.setdefault("interaction_op", "dot" if schema.dense and rows >= _FEW_ROWS else "cat")


def _fit_optimizer(values: dict[str, Any]) -> None:
    rate = values.get("lr")
    is_adam = values.setdefault("optimizer", "sgd" if rate and rate >= _LEAST_SGD_RATE else "adam") == "adam"
    for name, switch in (("lr", "Adam_MLP_optimizer"), ("embedding_lr", "Adam_embedding_optimizer")):
        values.setdefault(name, rate or (_ADAM_RATES[name] if is_adam or values.get(switch) else _SGD_RATE))


def _fit_steps(values: dict[str, Any], rows: int) -> None:
    # The batch size grows as the square root of the rows: 128 at ten thousand, and NVIDIA's 65,536 at four billion.
    batch_size = values.setdefault("batch_size", min(max(1 << math.isqrt(rows).bit_length(), 32), 65_536))
    steps_per_epoch = math.ceil(rows / batch_size)
    if "epochs" not in values:
        fewest_epochs = 2 if rows < _FEW_ROWS else 1
        values["epochs"] = min(max(math.ceil(_FEWEST_STEPS / steps_per_epoch), fewest_epochs), _MOST_EPOCHS)
        values.setdefault("patience", 3 if values["epochs"] > 1 and "max_steps" not in values else 0)
    values.setdefault("patience", 0)
    steps = min(values["epochs"] * steps_per_epoch, values.get("max_steps", math.inf))
    warmup = values.setdefault("warmup_steps", min(steps // 20, values.get("decay_start_step", steps)))
    if warmup > steps and values.get("mode", "train") == "train":
        log.warning(f"the run ends after {steps:,} steps, within its {warmup:,} steps of warm-up")
    start = values.setdefault("decay_start_step", max(warmup, steps // 2))
    values.setdefault("decay_steps", max(steps + 1 - start, 0))


def _check(settings: Settings, schema: Schema) -> None:
    faults = {
        "--max_table_size needs --hash_indices, which takes ids modulo the table size": (
            settings.max_table_size and not settings.hash_indices
        ),
        f"--bottom_mlp_sizes must end in --embedding_dim, which is {settings.embedding_dim}": (
            schema.dense and settings.bottom_mlp_sizes[-1] != settings.embedding_dim
        ),
        "--top_mlp_sizes must end in 1": settings.top_mlp_sizes[-1] != 1,
        "--decay_start_step must not lie before the end of --warmup_steps": (
            settings.decay_start_step < settings.warmup_steps
        ),
        "the dataset has no features to learn from": not schema.dense and not schema.slots,
        "a single categorical feature has no pairs; pass --interaction_op cat": (
            settings.interaction_op != "cat" and not schema.dense and len(schema.slots) == 1
        ),
        "--freeze_mlps leaves nothing to train": (
            settings.mode == "train"
            and settings.freeze_mlps
            and (settings.freeze_embeddings or not schema.slots)
        ),
    }
    for message, is_fault in faults.items():
        if is_fault:
            raise InputError(message)
