"""Running a model over a split: for its latency, or for exact ROC AUC, log loss and RMSE.

A row counts as much as its weight.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clickprep.trainer.batches import AnyBatch
from clickprep.trainer.data import TorchDataset
from clickprep.trainer.device import precision, wait_for
from clickprep.trainer.model import Dlrm
from clickprep.trainer.objective import Objective, Target
from clickprep_core.auc import auc_of
from clickprep_core.errors import ClickprepError, InputError, printable
from clickprep_core.progress import progress


@dataclass(frozen=True)
class Scores:
    """The scores of one label."""

    rows: int
    auc: float | None  # None if all labels are the same, and for a number
    log_loss: float | None  # None for a number
    rmse: float | None = None  # in the label's unit; None for a binary label

    @classmethod
    def of(
        cls, target: Target, labels: NDArray[Any], outputs: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> Scores:
        """Score the model's float32 outputs for one target, whose labels are booleans if it is binary."""
        if not target.is_binary:
            errors = outputs.astype(np.float64) * target.deviation + target.mean - labels
            return cls(len(labels), None, None, float(np.average(errors**2, weights=weights)) ** 0.5)
        # The logits are ranked as they are: a float32 sigmoid would tie those that are far from 0.
        logits = outputs + np.float32(target.mean)
        losses = np.logaddexp(0, np.where(labels, -logits, logits), dtype=float)
        return cls(len(labels), auc_of(labels, logits, weights), float(np.average(losses, weights=weights)))

    @property
    def auc_text(self) -> str:
        return "undefined, as all labels are the same" if self.auc is None else f"{self.auc:.4f}"


def figures(by_label: Mapping[str, Scores]) -> list[tuple[str, str]]:
    """List each metric's name and value as text. Labels are named only if there are several."""
    found = []
    for label, scores in by_label.items():
        of = f" of {printable(label)}" if len(by_label) > 1 else ""
        if scores.rmse is None:
            found += [(f"log loss{of}", f"{scores.log_loss:.4f}"), (f"AUC{of}", scores.auc_text)]
        else:
            found.append((f"RMSE{of}", f"{scores.rmse:.5g}"))
    return found


@dataclass(frozen=True)
class Latency:
    batch_size: int
    mean_seconds: float
    p99_seconds: float
    rows_per_second: float


def score(model: Dlrm, rows: TorchDataset, device: torch.device, amp: bool) -> dict[str, Scores]:
    """Score each label that the model predicts, by its name."""
    targets = model.layout.targets
    objective = Objective(targets, rows.schema)
    labels: list[NDArray[Any]] = [
        np.empty(rows.rows, np.bool_ if target.is_binary else np.float32) for target in targets
    ]
    outputs = np.empty((len(targets), rows.rows), np.float32)
    weights = None if rows.schema.weight is None else np.empty(rows.rows, np.float32)
    done = 0
    with torch.no_grad(), precision(device, amp), progress(f"score {rows.split}", rows.rows) as advance:
        for batch in rows:
            objective.check(batch, rows.split, rows.start + done, for_auc=True)
            here = slice(done, done + len(batch.labels))
            outputs[:, here] = model(batch.to(device)).cpu().numpy().T
            for values, column in zip(labels, objective.columns, strict=True):
                values[here] = batch.labels[:, column].numpy()
            if weights is not None and batch.weights is not None:
                weights[here] = batch.weights.numpy()
            done += len(batch.labels)
            advance(len(batch.labels))
    if not np.isfinite(outputs).all():
        raise diverged(f"the model's output on {rows.split} is NaN or infinite")
    if weights is not None and not weights.any():
        raise InputError(f"{rows.split}: {rows.schema.weight} is 0 in all the rows to score")
    return {
        target.name: Scores.of(target, values, output, weights)
        for target, values, output in zip(targets, labels, outputs, strict=True)
    }


def diverged(what: str) -> ClickprepError:
    return ClickprepError(
        f"{what}; lower --lr, raise --warmup_steps or leave out --amp, "
        "and look for NaN or huge dense values with `clickprep verify` and `clickprep inspect`"
    )


def time_inference(
    model: Dlrm, rows: TorchDataset, device: torch.device, amp: bool, *, warmup_steps: int, steps: int
) -> Latency:
    """Time the copy to the device and the forward pass. `rows` holds whole batches only."""
    seconds = []
    with torch.no_grad(), precision(device, amp), closing(_endless(rows)) as batches:
        for batch in islice(batches, warmup_steps + steps):
            started = time.perf_counter()
            model(batch.to(device))
            wait_for(device)
            seconds.append(time.perf_counter() - started)
    mean = float(np.mean(seconds[warmup_steps:]))
    p99 = float(np.percentile(seconds[warmup_steps:], 99))
    return Latency(rows.batch_size, mean, p99, rows.batch_size / mean)


def _endless(rows: TorchDataset) -> Generator[AnyBatch]:
    while True:
        yield from rows
