"""What a model learns: its targets, and their loss, which is averaged and weighted by row.

The first rows decide which labels are clicks, learnt by log loss, and which are numbers, learnt by squared error.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from clickprep.trainer.batches import AnyBatch
from clickprep.trainer.data import RowSource, rows_in
from clickprep.trainer.settings import Settings
from clickprep_core.errors import InputError
from transcode.batch import Batch, Schema

_SAMPLE_ROWS = 1 << 18  # all rows would take a pass over the dataset before the first step
_ROWS_PER_READ = 1 << 15


@dataclass(frozen=True)
class Target:
    """A label that the model predicts. `output * deviation + mean` is its value or, if it is binary, its logit."""

    name: str
    is_binary: bool = True
    mean: float = 0.0
    deviation: float = 1.0


def fitted_targets(source: RowSource, settings: Settings) -> tuple[Target, ...]:
    names = source.schema.labels
    numbers = settings.regression_label_names
    for name in numbers:
        if name not in names:
            raise InputError(
                f"--regression_labels: the dataset has no label {name!r}, only {', '.join(names)}"
            )
    train, targets = _first_labels(source, "train" if rows_in(source, "train") else "test"), []
    for column, name in enumerate(names):
        values = train[:, column].astype(np.float64)
        values[~np.isfinite(values)] = 0  # such a row is refused when training comes to it
        is_binary = _is_binary(values)
        if not is_binary and ((values >= 0) & (values <= 1)).all():
            # Soft labels: probabilities to learn from, and clicks to be scored on.
            is_binary = _is_binary(_first_labels(source, "test")[:, column])
        if is_binary and name not in numbers:
            targets.append(Target(name))
        else:
            targets.append(Target(name, False, float(values.mean()), float(values.std()) or 1.0))
    return tuple(targets)


def corrected_for(targets: Sequence[Target], schema: Schema, kept_negatives: float) -> tuple[Target, ...]:
    """Shift the first label's logit back, as dropping negatives has raised its odds in train."""
    shift, first = math.log(kept_negatives), schema.labels[0]
    return tuple(replace(own, mean=shift) if own.is_binary and own.name == first else own for own in targets)


def mean_weight(source: RowSource) -> float:
    """Estimate the weight of a usual row of train, so that the weights' unit does not act as a learning rate."""
    if source.schema.weight is None:
        return 1.0
    weights = np.concatenate([np.asarray(batch.weights) for batch in _first_rows(source, "train")])
    return float(weights[np.isfinite(weights)].sum(dtype=np.float64)) / len(weights) or 1.0


def _is_binary(values: NDArray[Any]) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _first_labels(source: RowSource, split: str) -> NDArray[np.float32]:
    return np.concatenate([batch.labels for batch in _first_rows(source, split)])


def _first_rows(source: RowSource, split: str) -> Iterator[Batch]:
    return source.batches(split, _ROWS_PER_READ, 0, min(source.rows(split), _SAMPLE_ROWS))


class Objective:
    def __init__(
        self, targets: Sequence[Target], schema: Schema, mean_weight: float = 1.0, kept_negatives: float = 1.0
    ) -> None:
        self._kept_negatives = kept_negatives
        self._targets, self._mean_weight, self._weight_name = targets, mean_weight, schema.weight
        self.columns = [schema.labels.index(target.name) for target in targets]  # of a batch's labels

    def loss(self, outputs: Tensor, batch: AnyBatch) -> Tensor:
        """Compute the mean loss of `outputs`, which are [rows, targets]."""
        losses = []
        for target, output, column in zip(self._targets, outputs.unbind(1), self.columns, strict=True):
            labels = batch.labels[:, column]
            if target.is_binary:
                losses.append(functional.binary_cross_entropy_with_logits(output, labels, reduction="none"))
            else:
                losses.append((output - (labels - target.mean) / target.deviation).square())
            if self._kept_negatives < 1 and not (target.is_binary and column == 0):
                # The first label's logit is shifted instead. For the others, a kept row stands for the dropped ones.
                is_negative = batch.labels[:, 0] == 0
                losses[-1] = torch.where(is_negative, losses[-1], losses[-1] * self._kept_negatives)
        by_row = torch.stack(losses)  # [targets, rows]
        return (by_row if batch.weights is None else by_row * (batch.weights / self._mean_weight)).mean()

    def check(self, batch: AnyBatch, split: str, first_row: int | None, *, for_auc: bool) -> None:
        """Refuse labels and weights that would make the loss meaningless. The batch is still on the host."""

        def require(is_good: NDArray[np.bool_], values: NDArray[np.float32], what: str, cause: str) -> None:
            if not is_good.all():
                row = int(is_good.argmin())
                place = split if first_row is None else f"{split}, row {first_row + row + 1}"
                raise InputError(f"{place}: the {what} is {values[row]:g}; {cause}")

        for target, column in zip(self._targets, self.columns, strict=True):
            labels = batch.labels[:, column].numpy()
            require(np.isfinite(labels), labels, "label", f"{target.name} must be a finite number")
            if target.is_binary:
                is_good = (labels == 0) | (labels == 1) if for_auc else (labels >= 0) & (labels <= 1)
                cause = f"an AUC needs labels of 0 or 1. If {target.name} is a number, train a new model"
                require(is_good, labels, "label", f"{cause} with --regression_labels {target.name}")
        if batch.weights is not None:
            weights = batch.weights.numpy()
            cause = f"{self._weight_name} must be a finite number from 0"
            require(np.isfinite(weights) & (weights >= 0), weights, "weight", cause)
