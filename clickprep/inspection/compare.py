"""`compare`: whether two datasets of one transform hold the same kind of traffic, feature by feature."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from clickprep.inspection.comparison import Change, ComparedFeature, Comparison
from clickprep.inspection.drift import MOST_DRIFT, NO_ITEM, Values, drift_between
from clickprep.inspection.sample import SampledRows, take_sample
from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import require_at_least, require_known
from preproc.features.feature import Feature
from preproc.features.plan import FeaturePlan
from preproc.vocabulary.saved import SavedTransform
from transcode.dataset import Dataset, open_dataset
from transcode.formats.registry import FORMATS
from transcode.statistics import EXACT_COUNTS, SlotStatistics

_STANDARD_ERRORS = 4  # that a share must move by too, so that chance does not count


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    max_drift: float = MOST_DRIFT,
    max_missing: float = 0.05,
    max_unknown: float = 0.1,
    max_clicks: float = 0.25,
    ignore: str | Sequence[str] = (),
    sample_rows: int = 100_000,
) -> Comparison:
    """Compare two datasets whose transforms are one, or extend one.

    A feature has changed if its PSI is above `max_drift`, its share of missing values moves by `max_missing`, or its
    share of unknown tokens rises by `max_unknown`. A click rate has if it moves by `max_clicks` of its old value.
    Features in `ignore` are shown, but not judged. At most `sample_rows` rows of each split are read.
    """
    limits = {"drift": max_drift, "missing": max_missing, "unknown": max_unknown, "clicks": max_clicks}
    for name, limit in limits.items():
        if not 0 <= limit < math.inf:
            raise InputError(f"max_{name} is {limit}, and must be a finite number from 0")
    require_at_least(1, sample_rows=sample_rows)
    sides = _Side(open_dataset(old), int(sample_rows)), _Side(open_dataset(new), int(sample_rows))
    pair = _Pair(*sides, limits, _common_vocabulary(*sides))
    features = [*pair.labels(), *pair.dense(), *pair.categorical()]
    ignored = _named([ignore] if isinstance(ignore, str) else ignore, features, sides[0].saved.plan)
    features = [
        replace(own, changed=[], not_judged="it is ignored, with its shares") if own.name in ignored else own
        for own in features
    ]
    rows = Change(*(own.rows for own in sides))
    return Comparison(sides[0].place, sides[1].place, rows, limits, features, _notes(*sides))


def _named(names: Sequence[str], features: Sequence[ComparedFeature], plan: FeaturePlan) -> set[str]:
    """Find features in any letter case. A vector's name stands for all its values."""
    known = {own.name.lower(): own.dense_names for own in plan.dense}
    known |= {own.name.lower(): (own.name,) for own in features}
    with errors_in("ignore"):
        require_known([name.lower() for name in names], known, "feature")
    return {own for name in names for own in known[name.lower()]}


def _notes(old: _Side, new: _Side) -> list[str]:
    if old.manifest.recipe.get("where") == new.manifest.recipe.get("where"):
        return []
    return [
        "The two differ in `where`, so they may hold other rows. --extend inherits it, but --vocabulary does not."
    ]


class _Share(NamedTuple):
    value: float
    rows: float  # that it was found in

    def moved(self, to: _Share, least: float, clustering: float) -> bool:
        rows, change = self.rows + to.rows, abs(to.value - self.value)
        if not (self.rows and to.rows):
            return False
        pooled = min((self.value * self.rows + to.value * to.rows) / rows, 1)
        variance = clustering * pooled * (1 - pooled) * (1 / self.rows + 1 / to.rows)
        return change > max(least, _STANDARD_ERRORS * math.sqrt(variance))


_Shares = dict[str, _Share]  # of "missing", "unknown" or "clicks"


class _Side:
    def __init__(self, dataset: Dataset, sample_rows: int) -> None:
        self.dataset, self.place, self._sample_rows = dataset, dataset.place_of(dataset.folder), sample_rows
        self.saved = SavedTransform.of(dataset.folder, dataset.manifest)
        self.manifest, self.statistics = self.saved.manifest, self.saved.manifest.statistics
        self.splits = tuple(split for split in dataset.splits if dataset.rows(split))
        self.rows = sum(map(dataset.rows, self.splits))
        if self.rows != sum(self.manifest.rows.values()) or not self.rows:
            raise InputError(f"{self.place}: compare takes the folder of a whole dataset, which has rows")
        self.logged_rows = self.rows + self.statistics.get("dropped_negatives", 0)
        # The digests of its vocabulary and of those that it extends, the nearest first.
        self.lineage = [self.manifest.vocabulary_digest, *self.statistics.get("extends", ())]
        self.was_fitted = self.statistics["counted_rows"] > 0
        is_fit_on_train = self.manifest.recipe.get("fit_on") == "train" or not self.was_fitted
        self.held_out = tuple(split for split in self.splits if split != "train" and is_fit_on_train)
        self._sampled = dict[tuple[str, ...], SampledRows]()

    @cached_property
    def _samples(self) -> dict[str, SampledRows]:
        return {split: take_sample(self.dataset, split, self._sample_rows).kept for split in self.splits}

    def sampled(self, splits: tuple[str, ...]) -> SampledRows:
        if splits not in self._sampled:
            self._sampled[splits] = SampledRows.joined([self._samples[split] for split in splits])
        return self._sampled[splits]

    def steady_splits(self, feature: Feature) -> tuple[str, ...]:
        """Find the splits in which a feature has the values that later logs of the same traffic would get."""
        if feature.past:
            times = self.statistics.get("times")
            spans = times["spans"].items() if times else ()
            return tuple(
                own for own, (first, _) in spans if times and first - times["start"] >= feature.past.within
            )
        has_seen_itself = self.was_fitted and feature.is_keyed
        return () if feature.follows_the_clock else self.held_out if has_seen_itself else self.splits

    def clicks(self, label: int) -> _Share:
        if label == 0:
            return _Share(sum(self.statistics["clicks"].values()) / self.logged_rows, self.rows)
        values = self.sampled(self.splits).label(label)
        return _Share(values.share(values.values == 1), values.effective_rows)

    def token_shares(self, slot: int) -> _Shares:
        """Take them from held-out rows if train was counted, or lost its negatives."""
        is_train_unlike_new_logs = self.was_fitted or self.logged_rows > self.rows
        splits = self.held_out if is_train_unlike_new_logs and self.held_out else self.splits
        ids, figures = self.sampled(splits).ids(slot), self.statistics["tokens"][slot]
        zeros = ids.lengths.share(ids.lengths.values == 0) if ids.lengths else ids.share(ids.values == 0)
        if figures["vocabulary"] is None:
            shares = {"missing": zeros}
        elif figures.get("unknown") or ids.lengths:
            shares = {"missing": zeros, "unknown": self._unknown_share(ids, figures)}
        elif "unknown_rows" in figures:  # id 0 stands for both, and the manifest counts the unknown ones
            missing = self._less_unknown(zeros, figures, splits, ids.effective_rows)
            shares = {"missing": missing, "unknown": self._unknown_share(ids, figures) - missing}
        else:
            shares = {"unknown": self._unknown_share(ids, figures)}
        return {name: _Share(share, ids.effective_rows) for name, share in shares.items()}

    def _unknown_share(self, ids: Values, figures: SlotStatistics) -> float:
        """A token is unknown if it had no id before its own row was counted, as it will be for tomorrow's rows."""
        vocabulary, unknown = self.saved.vocabularies[str(figures["vocabulary"])], figures.get("unknown", 0)
        first_new = (
            vocabulary["cardinality"] if self.was_fitted and self.held_out else _first_new_id(vocabulary)
        )
        items = ids.where(ids.values != NO_ITEM)
        is_set_aside = (items.values >= 1) & (items.values <= unknown) if unknown else items.values == 0
        return items.share(is_set_aside | (items.values >= first_new))

    def _less_unknown(
        self, zeros: float, figures: SlotStatistics, splits: tuple[str, ...], sampled: float
    ) -> float:
        """Take the exact share of unknown tokens off a sample's zeros. What its noise can explain counts as none."""
        rows = sum(map(self.dataset.rows, splits))
        unknown = sum(figures["unknown_rows"][split] for split in splits) / rows
        noise = _STANDARD_ERRORS * math.sqrt(unknown / sampled) if sampled < rows - 1 else 0
        return zeros - unknown if zeros - unknown > noise else 0.0

    def known_ids(self, slot: int, vocabulary: str | None) -> int:
        """Count a slot's ids in one of the vocabularies that this one extends."""
        figures, steps = self.statistics["tokens"][slot], self.lineage.index(vocabulary)
        generations = self.saved.vocabularies.get(figures["vocabulary"] or "", {}).get("generations", [])
        return figures["cardinality"] - sum(generations[len(generations) - steps :])


def _first_new_id(vocabulary: SlotStatistics) -> int:
    """Find the first id that a token owes to the dataset's own rows.

    Those of an extension all do. In a counted vocabulary, those do that one row less would have left out.
    """
    size, bins = vocabulary["cardinality"], vocabulary.get("histogram")
    if not bins:
        return size - vocabulary.get("new_tokens", 0)
    first = 1 + vocabulary.get("unknown", 0)
    for count, tokens in zip(reversed(bins["lowest_count"]), reversed(bins["tokens"]), strict=True):
        if first + tokens >= size:
            is_last_to_be_kept = (
                count == vocabulary["frequency_limit"] or size == vocabulary["max_cardinality"]
            )
            return first if is_last_to_be_kept and count <= EXACT_COUNTS else size
        first += tokens
    return size


def _common_vocabulary(old: _Side, new: _Side) -> str | None:
    common = [digest for digest in old.lineage if digest in new.lineage]
    steps = {own.manifest.plan_digest.features for own in (old, new)} - {()}
    shapes = {(len(own.dataset.schema.dense), len(own.dataset.schema.slots)) for own in (old, new)}
    if not common or len(steps) > 1 or len(shapes) > 1:
        raise InputError(
            f"{old.place} and {new.place} were fitted apart, so their ids and values mean different things; "
            "prepare the new logs with --vocabulary OLD or --extend OLD"
        )
    return common[0]


@dataclass(frozen=True)
class _Pair:
    old: _Side
    new: _Side
    limits: dict[str, float]
    vocabulary: str | None  # the digest of the latest one that both have

    def labels(self) -> Iterator[ComparedFeature]:
        sides, schema = (self.old, self.new), self.old.dataset.named_schema
        for at, name in enumerate(schema.labels if all(own.manifest.labelled for own in sides) else ()):
            if self.old.statistics["labels"][at]["binary"]:
                yield self._judged(name, [], [{"clicks": own.clicks(at)} for own in sides])
            else:
                yield self._judged(name, [own.sampled(own.splits).label(at) for own in sides], [])

    def dense(self) -> Iterator[ComparedFeature]:
        sides, names = (self.old, self.new), self.old.dataset.named_schema.dense
        features = [feature for feature in self.old.saved.plan.dense for _ in feature.dense_names]
        is_rounded = any(FORMATS[own.dataset.format].dense_type == "float16" for own in sides)
        for at, (name, feature) in enumerate(zip(names, features, strict=True)):
            samples, reason = self._samples_of(feature)
            values = [own.dense(at, is_rounded) for own in samples]
            counts = [(own.statistics["dense"][at]["missing"], own.logged_rows) for own in sides]
            shares = [{"missing": _Share(missing / rows, rows)} for missing, rows in counts]
            yield self._judged(name, values, shares, reason, feature)

    def categorical(self) -> Iterator[ComparedFeature]:
        sides, slots = (self.old, self.new), self.old.dataset.named_schema.slots
        for at, (slot, feature) in enumerate(zip(slots, self.old.saved.plan.categorical, strict=True)):
            samples, reason = self._samples_of(feature)
            known, figures = self.old.known_ids(at, self.vocabulary), self.old.statistics["tokens"][at]
            values = [
                own.ids(at).without_ids(range(1, 1 + figures.get("unknown", 0)), known) for own in samples
            ]
            yield self._judged(slot.name, values, [own.token_shares(at) for own in sides], reason, feature)

    def _samples_of(self, feature: Feature) -> tuple[list[SampledRows], str | None]:
        """Give the rows to compare, and why their drift says nothing, if so."""
        steady = [(own, own.steady_splits(feature)) for own in (self.old, self.new)]
        samples = [own.sampled(splits or own.held_out or own.splits) for own, splits in steady]
        if all(splits for _, splits in steady):
            return samples, None
        if feature.follows_the_clock:
            return samples, "it follows the clock"
        return samples, "its past may still be filling" if feature.past else "it was fitted on all the rows"

    def _judged(
        self,
        name: str,
        values: Sequence[Values],
        shares: Sequence[_Shares],
        reason: str | None = None,
        feature: Feature | None = None,
    ) -> ComparedFeature:
        """`reason` says why its drift does not count."""
        drift = drift_between(*values) if values else None
        old, new = shares or ({}, {})
        kinds = [kind for kind in old if kind in new]
        changed = ["drift"] if drift and drift.passes(self.limits["drift"]) and not reason else []
        clustering = max((own.clustering for own in values), default=1)
        changed += [
            kind for kind in kinds if self._has_changed(kind, old[kind], new[kind], clustering, feature)
        ]
        changes = {kind: Change(old[kind].value, new[kind].value) for kind in kinds}
        return ComparedFeature(name, drift.psi if drift else None, changed, reason, **changes)

    def _has_changed(
        self, kind: str, old: _Share, new: _Share, clustering: float, feature: Feature | None
    ) -> bool:
        has_moved = old.moved(new, self.limits[kind] * (old.value if kind == "clicks" else 1), clustering)
        if kind == "unknown":
            return has_moved and new.value > old.value and not (feature and feature.follows_the_clock)
        if feature and feature.past:  # it starts empty, and is missing less often as it fills
            return has_moved and new.value > old.value and not self.new.was_fitted
        return has_moved
