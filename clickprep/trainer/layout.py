"""What a model takes and gives, which its checkpoint carries.

The first rows decide which labels are clicks and which are numbers, and how each is scaled.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep.trainer.data import RowSource
from clickprep.trainer.settings import Settings
from clickprep.trainer.sources import rows_in
from clickprep_core.errors import InputError
from transcode.batch import Batch, Schema, table_owners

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
    """Shift the first label's logit: keeping a share of the negatives raises its odds in train by the inverse."""
    return tuple(
        replace(each, mean=math.log(kept_negatives))
        if each.is_binary and each.name == schema.labels[0]
        else each
        for each in targets
    )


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


@dataclass(frozen=True)
class ModelLayout:
    targets: tuple[Target, ...]  # one for each output
    tables: tuple[int, ...]  # for each slot, the index of its embedding table
    padded: tuple[bool, ...]  # for each slot, whether id 0 stands for no item

    @classmethod
    def of(cls, schema: Schema, targets: tuple[Target, ...]) -> ModelLayout:
        """Give the slots of one vocabulary one table, and take lists of a fixed length as padded."""
        owners = table_owners(schema.slots)
        numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        padded = tuple(slot.is_padded for slot in schema.slots)
        return cls(targets, tuple(numbers[owner] for owner in owners), padded)

    def table_rows(self, cardinalities: Sequence[int], settings: Settings) -> list[int]:
        rows = [0] * len(set(self.tables))
        for table, cardinality in zip(self.tables, cardinalities, strict=True):
            rows[table] = max(rows[table], min(cardinality, settings.max_table_size or cardinality))
        return rows
