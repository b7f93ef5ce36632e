"""Whether one column alone tells the label, as one does that is filled in only after a click."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.auc import auc_of
from preproc.guessing.profile import Clicks, Profile

FEWEST_OF_A_CLASS = 10
_BINS = 64
TELLING_AUC = 0.98  # no honest feature of a click log comes near
_PURITY = 0.98
_MOST_CHANCE = 1e-9  # as a log may have thousands of columns
RARE_CHANCE = 1e-4
TELLS_THE_LABEL = "alone tells the label in the sample"  # the finding of a check


def tells_label(column: Profile) -> bool:
    return any(_tells(column, clicks) for clicks in column.labels)


def looks_sorted(clicks: Clicks) -> bool:
    """Tell whether one of the last two tenths of the rows has one class, and chance cannot explain that."""
    tenths = (own for own in np.array_split(clicks, 10)[-2:] if len(own) and own.min() == own.max())
    return any(np.mean(clicks == own[0]) ** len(own) < RARE_CHANCE for own in tenths)


def gives_a_class_away(codes: NDArray[Any], clicks: Clicks) -> bool:
    """Whether a column is filled in only for one class. `codes` number the rows' values from 0."""
    has_both = clicks.any() and not clicks.all()
    return bool(has_both) and any(_is_filled_only_for(codes, rows) for rows in (clicks, ~clicks))


def _tells(column: Profile, clicks: Clicks) -> bool:
    if gives_a_class_away(column.codes, clicks):
        return True
    if min(clicks.sum(), (~clicks).sum()) < FEWEST_OF_A_CLASS:
        return False
    return (auc_of(clicks, _rates_of_others(_groups(column), clicks)) or 0) >= TELLING_AUC


def _is_filled_only_for(codes: NDArray[Any], in_class: NDArray[np.bool_]) -> bool:
    """The other class has one value, such as 0 or none, and any other value gives this class away."""
    filled = in_class[codes != np.bincount(codes[~in_class]).argmax()]
    share = float(in_class.mean())
    return share ** len(filled) < _MOST_CHANCE and filled.mean() >= max(_PURITY, 1 - (1 - share) / 10)


def _groups(column: Profile) -> NDArray[Any]:
    """Number the rows' tokens, or for numbers with many values their quantiles."""
    if len(column.counts) <= _BINS or not column.holds_numbers or column.name.is_code:
        return column.codes
    bounds = np.quantile(column.present, np.linspace(0, 1, _BINS + 1)[1:-1])
    return np.where(np.isnan(column.numbers), _BINS, np.searchsorted(bounds, column.numbers))


def _rates_of_others(groups: NDArray[Any], clicks: Clicks) -> NDArray[np.float64]:
    """Give each row the click rate of its group without itself, so that a token seen once tells nothing."""
    clicks_of_others = np.bincount(groups, clicks)[groups] - clicks
    return np.asarray((clicks_of_others + clicks.mean()) / np.bincount(groups)[groups])
