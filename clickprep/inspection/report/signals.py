"""How each feature alone relates to the first label, in train and in the rows that are held out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.drift import (
    MOST_DRIFT,
    NO_ITEM,
    Values,
    decile_bounds,
    drift_between,
    frequent_ids,
    id_groups,
)
from clickprep.inspection.report.decoding import tokens_of
from clickprep.inspection.report.model import Group, Signal
from clickprep.inspection.sample import SampledRows
from clickprep_core.auc import auc_of
from preproc.features.feature import Feature
from preproc.guessing.leaks import FEWEST_OF_A_CLASS, TELLING_AUC, gives_a_class_away
from preproc.vocabulary.saved import SavedTransform
from transcode.dataset import Dataset

_TOP_TOKENS = 8
_FEWEST_HELD_OUT = 20  # values in a group, for its rate to be shown
_PRIOR_ROWS = 10  # of the overall rate, added to each group, so that a rare token says little
_NOTABLE_LOSS = 0.1  # of AUC, from train to the held-out rows
_Clicks = NDArray[np.bool_]
_Groups = NDArray[np.intp]


def signals_of(
    dataset: Dataset, samples: Mapping[str, SampledRows], is_binary: bool | None, shows_tokens: bool
) -> list[Signal]:
    """`samples` are those of the first split and, if there is one, of one that is held out. The strongest is first.

    `is_binary` is None without labels. A label that is not binary counts as a click in its upper half.
    """
    labels = [sample.label(0).values for sample in samples.values()] if is_binary is not None else []
    bound = _upper_half(labels[0]) if labels and not is_binary else 1
    clicks = [values >= bound for values in labels]
    manifest, schema, features = dataset.manifest, dataset.named_schema, dict[str, Feature]()
    if manifest and "tokens" in manifest.statistics and manifest.transform:
        plan = SavedTransform.of(dataset.folder, manifest).plan
        features = {name: each for each in plan.model_inputs for name in each.dense_names}
    finder = _SignalFinder(
        list(samples), clicks, features, is_split_by_group(manifest.recipe if manifest else {})
    )
    signals = [
        finder.of_numbers(name, [sample.dense(at) for sample in samples.values()])
        for at, name in enumerate(schema.dense)
    ]
    for at, (slot, named) in enumerate(zip(dataset.schema.slots, schema.slots, strict=True)):
        decode = partial(tokens_of, dataset, slot) if shows_tokens else None
        signals.append(finder.of_ids(named.name, [sample.ids(at) for sample in samples.values()], decode))
    return sorted(signals, key=lambda signal: -max(signal.auc.values(), default=0))


def is_split_by_group(recipe: Mapping[str, Any]) -> bool:
    """Such splits are meant to have different users, and the same times."""
    return isinstance(split := recipe.get("split"), dict) and "group" in split


def _upper_half(labels: NDArray[Any]) -> float:
    """Find the value that cuts the labels most evenly. Many may equal the median, as ratings do."""
    values, counts = np.unique(labels, return_counts=True)
    return float(values[np.abs(np.cumsum(counts) - counts - len(labels) / 2).argmin()])


@dataclass(frozen=True)
class _SignalFinder:
    """Its methods take a feature's `samples`, and the group of each of their values, for each of `splits`."""

    splits: Sequence[str]
    clicks: Sequence[_Clicks]  # for each split; none without labels
    features: Mapping[str, Feature]
    is_by_group: bool

    def of_numbers(self, name: str, samples: Sequence[Values]) -> Signal:
        bounds = decile_bounds(first := samples[0].values)
        groups = [np.searchsorted(bounds, sample.values, "right") for sample in samples]
        decimals = 3 - math.floor(math.log10(float(np.abs(bounds).max(initial=0)) or 1))

        def label(group: int) -> str:
            values = first[groups[0] == group]
            ends = (f"{round(float(end), decimals) + 0.0:.3g}" for end in (values.min(), values.max()))
            return " to ".join(dict.fromkeys(ends))

        return self._signal(name, "dense", samples, groups, self._rates(samples, groups, label))

    def of_ids(
        self, name: str, samples: Sequence[Values], decode: Callable[[list[int]], dict[int, str]] | None
    ) -> Signal:
        seen = frequent_ids(samples[0].values, 0, 1)
        top = seen[:_TOP_TOKENS].tolist()
        labels = {NO_ITEM: "(empty)", 0: "(id 0)"} | (decode(top) if decode else {})

        def label(group: int) -> str:
            return labels.get(top[group], f"#{top[group]}") if group < len(top) else "(others)"

        groups = [id_groups(sample.values, seen) for sample in samples]
        rates = self._rates(samples, [np.minimum(ranks, len(top)) for ranks in groups], label)
        return self._signal(name, "list" if samples[0].lengths else "categorical", samples, groups, rates)

    def _rates(
        self, samples: Sequence[Values], groups: Sequence[_Groups], label: Callable[[int], str]
    ) -> Iterator[Group]:
        for group in np.unique(groups[0]).tolist() if self.clicks else ():
            rates: dict[str, float] = {}
            for split, values, numbers, clicks in zip(self.splits, samples, groups, self.clicks, strict=True):
                if len(at := np.flatnonzero(numbers == group)) >= _FEWEST_HELD_OUT or not rates:
                    rates[split] = float(np.average(clicks[values.rows[at]], weights=values.weights[at]))
            yield Group(label(group), samples[0].share(groups[0] == group), rates)

    def _signal(
        self,
        name: str,
        kind: str,
        samples: Sequence[Values],
        groups: Sequence[_Groups],
        rates: Iterable[Group],
    ) -> Signal:
        aucs = self._aucs(samples, groups) if self.clicks else {}
        drift, feature = drift_between(*samples) if samples[1:] else None, self.features.get(name)
        may_drift = self.is_by_group or bool(feature and (feature.is_time_part or feature.is_keyed))
        concern = None
        if max(aucs.values(), default=0) >= TELLING_AUC or self._gives_away(samples[0], groups[0]):
            concern = "leak"
        elif len(aucs) == 2 and not self.is_by_group and self._fades(*aucs.values()):
            concern = "fades"
        elif drift and drift.passes(MOST_DRIFT) and not may_drift:
            concern = "drift"
        return Signal(name, kind, aucs, drift.psi if drift else None, may_drift, concern, list(rates))

    def _aucs(self, samples: Sequence[Values], groups: Sequence[_Groups]) -> dict[str, float]:
        """Score each half of the first split by the other's rates, and the held-out rows by those of both."""
        first, size = samples[0], 1 + int(max(numbers.max() for numbers in groups))
        prior = _PRIOR_ROWS * self.clicks[0].mean()

        def auc(split: int, is_learnt: _Clicks, is_scored: _Clicks) -> float | None:
            """Learn each group's rate from some values of the first split, and score some rows of `split`."""
            learnt, outcomes = groups[0][is_learnt], self.clicks[0][first.rows[is_learnt]]
            clicks, counts = np.bincount(learnt, outcomes, size), np.bincount(learnt, minlength=size)
            rates, rows = (clicks + prior) / (counts + _PRIOR_ROWS), samples[split].rows
            scores = np.bincount(rows, rates[groups[split]]) / np.bincount(rows)
            return auc_of(self.clicks[split][is_scored], scores[is_scored])

        # The halves are drawn at random, as neighbours in an unshuffled log may alternate.
        half = np.random.default_rng(0).random(len(self.clicks[0])) < 0.5
        found: list[list[Any]] = [[auc(0, rows[first.rows], ~rows) for rows in (half, ~half)]]
        found += [[auc(1, first.rows >= 0, np.ones(len(clicks), bool))] for clicks in self.clicks[1:]]
        return {
            split: float(np.mean(aucs))
            for split, aucs, clicks in zip(self.splits, found, self.clicks, strict=True)
            if None not in aucs and _rarer_class_rows(clicks) >= FEWEST_OF_A_CLASS
        }

    def _gives_away(self, values: Values, groups: _Groups) -> bool:
        return bool(self.clicks) and not values.lengths and gives_a_class_away(groups, self.clicks[0])

    def _fades(self, in_train: float, held_out: float) -> bool:
        """An AUC's standard error is at most about 0.4 over the root of the rarer class's rows."""
        noise = math.sqrt(sum(1 / _rarer_class_rows(clicks) for clicks in self.clicks))
        return in_train - held_out > _NOTABLE_LOSS + noise


def _rarer_class_rows(clicks: _Clicks) -> int:
    return int(min(clicks.sum(), (~clicks).sum()))
