"""The loss: log loss for each binary label and squared error for each number, averaged and weighted by row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from clickprep.trainer.batches import AnyBatch
from clickprep.trainer.layout import Target
from clickprep_core.errors import InputError
from transcode.batch import Schema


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
                losses[-1] = torch.where(
                    batch.labels[:, 0] == 0, losses[-1], losses[-1] * self._kept_negatives
                )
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
