"""Warnings about splits whose labels are all of one class."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

from transcode.dataset import open_dataset
from transcode.manifest import Manifest

_MOST_ROWS = 1 << 20  # read of a split, to find both classes of each of several labels
_LEAST_CHANCE = 0.1  # that rows in random order give such splits; below it, the order is the likelier cause
_SORTED = (
    "The logs look sorted by label. Shuffle their rows, name the splits' files with --train and --test, "
    "or give a recipe `split: {group: COLUMN, shares: [0.8, 0.1, 0.1]}`"
)
_SMALL = "There are too few rows; give more, or larger shares with --split"


def one_class_warnings(folder: Path, manifest: Manifest) -> Iterator[str]:
    splits = [split for split, rows in manifest.rows.items() if rows]
    labels, has_roles = manifest.statistics["labels"], manifest.transform and manifest.transform["has_roles"]
    if not manifest.labelled or not splits:
        return
    if len(labels) == 1:
        rates = {split: [manifest.statistics["clicks"][split] / manifest.rows[split]] for split in splits}
    else:
        binary = [at for at, label in enumerate(labels) if label["binary"]]
        rates = {split: found for split in splits if (found := _first_rates(folder, split, binary))}
    for at, label in enumerate(labels):
        own_rates = {split: own[at] for split, own in rates.items()}
        if label["binary"] and (warning := _word(own_rates, manifest.rows)):
            yield warning if has_roles else f"{label['column']}: {warning}"


def _first_rates(folder: Path, split: str, binary: list[int]) -> list[float] | None:
    """Read until the `binary` labels have shown both classes; None if that takes too many rows."""
    dataset, rows = open_dataset(folder), 0
    sums = [0.0] * len(dataset.schema.labels)
    for batch in dataset.batches(split, None, 0, _MOST_ROWS):
        rows += len(batch)
        sums = [total + float(column.sum()) for total, column in zip(sums, batch.labels.T, strict=True)]
        if all(0 < sums[at] < rows for at in binary) or rows == dataset.rows(split):
            return [total / rows for total in sums]
    return None


def _word(rates: dict[str, float], rows: dict[str, int]) -> str | None:
    """`rates` is the share of label 1, by split."""
    classes = {split: int(rate) for split, rate in rates.items() if rate in (0, 1)}
    if not classes:
        return None
    if len(classes) == len(rates) and len(set(classes.values())) == 1:
        only = next(iter(classes.values()))
        return (
            f"every label is {only} and there is no label {1 - only}, so nothing can be learnt and no AUC "
            f"computed. Check that the label is the right column, or add rows with label {1 - only}"
        )
    facts = []
    for label, words in enumerate(("no clicks", "only clicks")):
        if own := [split for split, only in classes.items() if only == label]:
            facts.append(f"{words} in {' and '.join(own)}")
    mixed = next((split for split in rates if split not in classes), None)
    contrast = f", while {mixed} has {100 * rates[mixed]:.3g}%" if mixed else ""
    usual = rates[mixed] if mixed else 0.5
    chance = math.prod((usual if only else 1 - usual) ** rows[split] for split, only in classes.items())
    is_sorted = chance < _LEAST_CHANCE
    return f"{', and '.join(facts)}{contrast}; one class gives no AUC. {_SORTED if is_sorted else _SMALL}"
