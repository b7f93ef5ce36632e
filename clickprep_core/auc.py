"""The exact area under the ROC curve. A tie counts half, and one class has no AUC."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def auc_of(
    clicked: NDArray[np.bool_], scores: NDArray[Any], weights: NDArray[Any] | None = None
) -> float | None:
    if weights is not None:
        ranks = np.unique(scores, return_inverse=True)[1]
        return auc_from_counts(
            *(np.bincount(ranks, np.where(own, weights, 0)) for own in (~clicked, clicked))
        )
    # Sorting the values takes a fraction of the time and memory of sorting the rows.
    distinct, classes = np.unique(scores), (np.sort(scores[~clicked]), np.sort(scores[clicked]))
    return auc_from_counts(*(np.diff(np.searchsorted(own, distinct, "right"), prepend=0) for own in classes))


def auc_from_counts(negatives: NDArray[Any], positives: NDArray[Any]) -> float | None:
    """Compute it from each class's counts or weights at each distinct score, in ascending order."""
    pairs = negatives.sum().item() * positives.sum().item()
    beaten = np.cumsum(negatives) - negatives / 2
    return float((positives * beaten).sum() / pairs) if pairs else None


def auc_by_group(
    groups: NDArray[Any], clicked: NDArray[np.bool_], scores: NDArray[Any], weights: NDArray[Any]
) -> NDArray[np.float64]:
    """Give each group's AUC, or NaN if it lacks a class. Groups are numbered from 0, and none is empty."""
    order = np.lexsort((scores, groups))
    groups, scores = groups[order], scores[order]
    starts = np.flatnonzero(np.r_[True, (groups[1:] != groups[:-1]) | (scores[1:] != scores[:-1])])
    negatives, positives = (
        np.add.reduceat((own * weights)[order], starts, dtype=float) for own in (~clicked, clicked)
    )
    groups = groups[starts]  # of each run of equal scores
    totals = np.bincount(groups, negatives)
    beaten = np.cumsum(negatives) - negatives / 2 - (np.cumsum(totals) - totals)[groups]
    pairs = totals * np.bincount(groups, positives)
    return np.asarray(np.bincount(groups, positives * beaten) / np.where(pairs > 0, pairs, np.nan))
