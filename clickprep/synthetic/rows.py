"""Encoded rows made up on demand, and their schemas. A row depends only on the settings, its split and its number."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.auc import auc_from_counts
from clickprep_core.errors import InputError
from clickprep_core.settings import require_at_least
from clickprep_core.tasks import heartbeat
from feature_spec.model import FeatureSpec, find_roles
from transcode.batch import Batch, Ids, MultiHot, Schema, Slot
from transcode.fingerprint import fingerprint_of
from transcode.formats.ragged import from_counts, rebatched

_VALUES_PER_BLOCK = 1 << 19
_DENSE_VALUES = np.log(np.floor(1000 ** np.linspace(0, 1, 1 << 12))).astype(np.float32)
_MEAN_LOGIT, _LOGIT_SPREAD = -1.5, 1.5  # about one row in four is a click, and the best AUC is near 0.82
_LEAST_SHARE = 1 / 1000  # of a slot's draws that an id needs, to have an effect
_MOST_EFFECTS = 1 << 16  # in one slot
DEFAULT_ALPHA = 1.2
_NAMED_ALPHAS = {"long": 0.9, "medium": 1.1, "short": 1.3, "uniform": None}
_BINS, _WIDEST_LOGIT = 1 << 12, 8.0  # of a histogram
_SLOT_SIZES = (100_000,) * 26
_LARGEST_SLOT = 1 << 62

Histogram = NDArray[np.int64]  # [2, bins]: rows without and with a click, by ascending logit


class SyntheticRows:
    """Reads like an opened dataset. `alpha` is the exponent of the ids' power law, or None for uniform ids."""

    def __init__(
        self, schema: Schema, rows: Mapping[str, int], *, seed: int, alpha: float | None = DEFAULT_ALPHA
    ) -> None:
        self.schema, self.splits = schema, tuple(rows)
        self.counts, self.seed, self.alpha = dict(rows), seed, alpha
        width = len(schema.labels) + len(schema.dense) + sum(slot.max_hot for slot in schema.slots)
        self._block_rows = max(_VALUES_PER_BLOCK // width, 256)
        rng = np.random.default_rng(np.random.SeedSequence(seed))
        self._signal = _Signal(rng, schema, self._features(rng), alpha)
        # Stands in for a vocabulary's digest: where it is equal, an id has the same effect.
        slots = [(slot.cardinality, slot.min_hot, slot.max_hot) for slot in schema.slots]
        self.digest = fingerprint_of(seed, alpha, len(schema.labels), len(schema.dense), slots)

    def rows(self, split: str) -> int:
        return self.counts[split]

    def blocks(
        self, split: str, start: int, stop: int, histogram: Histogram | None = None
    ) -> Iterator[Batch]:
        """Generate rows [start, stop) in batches. The first label and its true logit are added to `histogram`."""
        for block in range(start // self._block_rows, -(-stop // self._block_rows)):
            batch, logits = self._block(split, block)
            first = block * self._block_rows
            low, high = max(start - first, 0), min(stop - first, self._block_rows)
            if histogram is not None:
                histogram += histogram_of(batch.labels[low:high, 0], logits[low:high, 0])
            yield batch.rows(low, high)
            heartbeat(high - low)

    def batches(self, split: str, batch_size: int, start: int, stop: int) -> Iterator[Batch]:
        return rebatched(self.blocks(split, start, stop), batch_size)

    def _block(self, split: str, block: int) -> tuple[Batch, NDArray[np.float64]]:
        seed = np.random.SeedSequence(self.seed, spawn_key=(zlib.crc32(split.encode()), block))
        rng = np.random.default_rng(seed)
        features = self._features(rng)
        logits = self._signal.logits(features)
        clicks = rng.logistic(size=logits.shape) < logits
        return replace(features, labels=clicks.astype(np.float32)), logits

    def _features(self, rng: np.random.Generator) -> Batch:
        # Logs of counts, as in prepared logs; integer Raw can hold them exactly.
        shape = self._block_rows, len(self.schema.dense)
        dense = _DENSE_VALUES.take(rng.integers(len(_DENSE_VALUES), size=shape))
        ids = tuple(self._ids(rng, slot) for slot in self.schema.slots)
        return Batch(np.empty((self._block_rows, 0), np.float32), dense, ids)

    def _ids(self, rng: np.random.Generator, slot: Slot) -> Ids:
        if slot.is_one_hot:
            return draw_ids(rng, self._block_rows, slot.cardinality, self.alpha)
        counts = rng.integers(slot.min_hot, slot.max_hot + 1, self._block_rows)
        return from_counts(draw_ids(rng, int(counts.sum()), slot.cardinality, self.alpha), counts)


class _Signal:
    """What the labels depend on: a weight for each dense feature, and an effect for each frequent id.

    Rare ids have no effect, since no model could learn it and the best AUC would be out of reach.
    """

    def __init__(self, rng: np.random.Generator, schema: Schema, sample: Batch, alpha: float | None) -> None:
        """Draw the effects, and scale them so that the logits of `sample` have the wanted mean and spread."""
        frequent = [_frequent_ids(slot.cardinality, alpha) for slot in schema.slots]
        labels = len(schema.labels)
        if not schema.dense and max(frequent, default=0) < 2:
            # Nothing else could carry the signal.
            frequent = [min(slot.cardinality, _MOST_EFFECTS) for slot in schema.slots]
        self._weights = rng.normal(0, 0.35, (len(schema.dense), labels))
        self._effects = [
            np.vstack([rng.normal(size=(count, labels)), np.zeros(labels)]) for count in frequent
        ]
        sums = self._sums(sample)
        self._scale = _LOGIT_SPREAD / np.maximum(sums.std(axis=0), 0.01)
        self._shift = _MEAN_LOGIT - sums.mean(axis=0) * self._scale

    def logits(self, batch: Batch) -> NDArray[np.float64]:
        """Compute the true logits, [rows, labels]."""
        logits: NDArray[np.float64] = self._sums(batch) * self._scale + self._shift
        return logits

    def _sums(self, batch: Batch) -> NDArray[np.float64]:
        # Not `@`: BLAS sums in an order that depends on its threads.
        sums: NDArray[np.float64] = np.einsum("rd,dl->rl", batch.dense, self._weights)
        for column, effects in zip(batch.ids, self._effects, strict=True):
            if isinstance(column, MultiHot):
                running = np.cumsum(effects.take(column.values, axis=0, mode="clip"), axis=0)
                sums += np.diff(np.vstack([np.zeros(sums.shape[1]), running])[column.offsets], axis=0)
            else:
                sums += effects.take(column, axis=0, mode="clip")  # the last row, of zeros, is for rare ids
        return sums


def alpha_of(distribution: str | float) -> float | None:
    """The exponent of a power law given by name or number; None for the uniform distribution."""
    name = str(distribution).strip().lower()
    if name in _NAMED_ALPHAS:
        return _NAMED_ALPHAS[name]
    try:
        alpha = float(name)
    except ValueError:
        alpha = math.nan
    if not 0 < alpha < math.inf or abs(alpha - 1) < 1e-6:
        raise InputError(
            f"--distribution {distribution}: give {', '.join(_NAMED_ALPHAS)}, "
            "or a power law's alpha above 0 and other than 1"
        )
    return alpha


def power_law(shares: NDArray[np.float64], top: float, alpha: float) -> NDArray[np.float64]:
    """The quantiles at `shares` of the density x^-alpha on [1, top]."""
    quantiles: NDArray[np.float64] = (1 + shares * (top ** (1 - alpha) - 1)) ** (1 / (1 - alpha))
    return quantiles


def draw_ids(
    rng: np.random.Generator, count: int, cardinality: int, alpha: float | None
) -> NDArray[np.int64]:
    if alpha is None:
        return rng.integers(0, cardinality, count)
    # Rounded to the nearest, as HugeCTR does, so the first and last id get half a bin.
    ids = (power_law(rng.random(count), float(cardinality), alpha) - 0.5).astype(np.int64)
    return np.minimum(ids, cardinality - 1, out=ids)


def _frequent_ids(cardinality: int, alpha: float | None) -> int:
    """Count the ids, from 0 up, that are drawn often enough to have an effect."""
    if alpha is None or cardinality == 1:
        return cardinality if cardinality * _LEAST_SHARE <= 1 else 0
    area = (cardinality ** (1 - alpha) - 1) / (1 - alpha)
    ranks = np.arange(1.0, min(cardinality, 1 / _LEAST_SHARE) + 1)
    return int(np.count_nonzero(ranks**-alpha >= _LEAST_SHARE * area))


def empty_histogram() -> Histogram:
    return np.zeros((2, _BINS), np.int64)


def histogram_of(labels: NDArray[Any], logits: NDArray[Any]) -> Histogram:
    """Count rows by label and logit. The bins are too narrow to move an AUC's fourth decimal."""
    bins = np.clip((logits + _WIDEST_LOGIT) * (_BINS / (2 * _WIDEST_LOGIT)), 0, _BINS - 1).astype(np.int64)
    return np.bincount(bins + _BINS * labels.astype(np.int64), minlength=2 * _BINS).reshape(2, _BINS)


def best_auc(histogram: Histogram) -> float | None:
    auc = auc_from_counts(histogram[0], histogram[1])
    return None if auc is None else round(auc, 4)


def schema_from_sizes(
    *,
    label_dim: int | None = None,
    dense_dim: int | None = None,
    slot_sizes: Sequence[int] | None = None,
    nnz: Sequence[int] | None = None,
    variable_nnz: bool = False,
) -> Schema:
    """Make a schema. The defaults are those of NVIDIA's synthetic data: 1 label, 13 dense, 26 slots."""
    label_dim = 1 if label_dim is None else label_dim
    dense_dim = 13 if dense_dim is None else dense_dim
    slot_sizes = _SLOT_SIZES if slot_sizes is None else slot_sizes
    nnz = (1,) if nnz is None else tuple(nnz)
    require_at_least(1, label_dim=label_dim)
    require_at_least(0, dense_dim=dense_dim)
    for name, values in (("slot_sizes", slot_sizes), ("nnz", nnz)):
        for value in values if len(values) else (0,):
            require_at_least(1, **{name: value})
    if len(nnz) == 1:
        nnz *= len(slot_sizes)
    if max(slot_sizes) > _LARGEST_SLOT:
        raise InputError(f"--slot-sizes: {max(slot_sizes)} is above the limit of 2^62")
    if len(nnz) != len(slot_sizes):
        raise InputError(
            f"--nnz has {len(nnz)} entries for {len(slot_sizes)} slots; give one, or one per slot"
        )
    schema = Schema.with_default_names(dense_dim, slot_sizes, label_dim)
    slots = (
        replace(slot, min_hot=1 if variable_nnz else int(hot), max_hot=int(hot))
        for slot, hot in zip(schema.slots, nnz, strict=True)
    )
    return replace(schema, slots=tuple(slots))


def schema_from_spec(spec: FeatureSpec) -> Schema:
    roles = find_roles(spec)
    if roles.weight is not None:
        raise spec.fault("channel_spec.weight", "weights are not generated; leave this channel out")
    slots = []
    for name in roles.categorical:
        cardinality, hotness = spec.features[name].cardinality, spec.features[name].hotness
        if not isinstance(cardinality, int) or isinstance(hotness, str):
            key = "hotness" if isinstance(cardinality, int) else "cardinality"
            raise spec.fault(f"feature_spec.{name}.{key}", "must be a number, to generate ids")
        slots.append(Slot(name, cardinality, *hotness, vocabulary=spec.features[name].vocabulary))
    return Schema(roles.label, roles.numerical, tuple(slots))


def even_shares(rows: int, files: int) -> list[int]:
    share, rest = divmod(int(rows), int(files))
    return [share + 1 if index < rest else share for index in range(files)]
