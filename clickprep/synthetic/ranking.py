"""ROC AUC from counts, and the histogram of logits that gives a planted signal's best possible AUC."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_BINS = 1 << 12
_WIDEST_LOGIT = 8.0

Histogram = NDArray[np.int64]  # [2, bins]: rows without and with a click, by ascending logit


def auc_from_counts(negatives: NDArray[Any], positives: NDArray[Any]) -> float | None:
    """Take the counts or weights of groups of equal scores, ascending. A tie counts half; one class has no AUC."""
    pairs = negatives.sum().item() * positives.sum().item()
    beaten = np.cumsum(negatives) - negatives / 2
    return float((positives * beaten).sum() / pairs) if pairs else None


def empty_histogram() -> Histogram:
    return np.zeros((2, _BINS), np.int64)


def histogram_of(labels: NDArray[Any], logits: NDArray[Any]) -> Histogram:
    """Count rows by label and logit. The bins are too narrow to move an AUC's fourth decimal."""
    bins = np.clip((logits + _WIDEST_LOGIT) * (_BINS / (2 * _WIDEST_LOGIT)), 0, _BINS - 1).astype(np.int64)
    return np.bincount(bins + _BINS * labels.astype(np.int64), minlength=2 * _BINS).reshape(2, _BINS)


def best_auc(histogram: Histogram) -> float | None:
    auc = auc_from_counts(histogram[0], histogram[1])
    return None if auc is None else round(auc, 4)
