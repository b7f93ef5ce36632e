"""`compare`: whether two datasets of one transform hold the same kind of traffic, feature by feature."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NamedTuple

from clickprep.inspection.data_files import splits_with_rows
from clickprep.inspection.drift import MOST_DRIFT, NO_ITEM, Values, drift_between
from clickprep.inspection.sample import SampledRows, SplitSample
from clickprep.inspection.text_tables import Table, for_terminal, prose
from clickprep_core.errors import InputError, errors_in, percentage, plural, printable
from clickprep_core.settings import require_at_least, require_known
from preproc.features.feature import Feature
from preproc.vocabulary.saved import SavedTransform
from transcode.dataset import Dataset, open_dataset
from transcode.formats.registry import FORMATS
from transcode.statistics import EXACT_COUNTS, SlotStatistics

COMPARISON_VERSION = 1
_STANDARD_ERRORS = 4  # a share must also move by this many, so that chance does not count
_OTHER_WHERE = (
    "The two differ in `where`, so they may hold other rows. --extend inherits it, but --vocabulary does not."
)


@dataclass(frozen=True)
class Change:
    old: float
    new: float

    def __str__(self) -> str:
        return f"{percentage(self.old)} to {percentage(self.new)}"


@dataclass(frozen=True)
class ComparedFeature:
    name: str
    drift: float | None  # the PSI; None, here and below, where a figure does not apply
    changed: list[str]  # the figures that pass their thresholds
    not_judged: str | None  # why its drift does not count
    missing: Change | None = None
    unknown: Change | None = None
    clicks: Change | None = None

    def cells(self) -> list[str]:
        note = "CHANGED" if self.changed else "not judged" if self.not_judged else ""
        shares = [str(change or "") for change in (self.missing, self.unknown, self.clicks)]
        return [self.name, note, "" if self.drift is None else f"{self.drift:.3f}", *shares]


@dataclass(frozen=True, repr=False)
class Comparison:
    """The fields are the keys of the JSON. `str()` gives the text that `clickprep compare` prints."""

    old: str
    new: str
    rows: Change
    thresholds: dict[str, float]
    features: list[ComparedFeature]  # the labels first
    notes: list[str]

    @property
    def changed(self) -> list[str]:
        """The names of the labels and features that pass a threshold."""
        return [feature.name for feature in self.features if feature.changed]

    def to_json(self) -> str:
        document = {"clickprep_format_version": COMPARISON_VERSION, "changed": self.changed, **asdict(self)}
        return json.dumps(document, indent=1)

    def __repr__(self) -> str:
        return f"Comparison({self.old!r}, {self.new!r}, changed={self.changed})"

    def __str__(self) -> str:
        head = [
            f"old: {self.old}, {plural(int(self.rows.old), 'row')}",
            f"new: {self.new}, {plural(int(self.rows.new), 'row')}",
        ]
        caption = "Drift is the population stability index (PSI). Shares go from old to new."
        header = ["feature", "note", "drift", "missing", "unknown", "clicks"]
        table = Table("Features", caption, header, [feature.cells() for feature in self.features], 2)
        reasons = [
            f"The drift of {feature.name} is not judged, as {feature.not_judged}."
            for feature in self.features
            if feature.not_judged
        ]
        causes = [self._cause(feature, kind) for feature in self.features for kind in feature.changed]
        verdict = ["Changed", *prose(*causes)] if causes else ["Nothing passes its threshold."]
        return for_terminal(
            [[*map(printable, head), *prose(*self.notes)], table.lines() + prose(*reasons), verdict]
        )

    def _cause(self, feature: ComparedFeature, kind: str) -> str:
        figure = getattr(feature, kind)
        change = f"its drift is {figure:.2f}" if kind == "drift" else f"{kind} went from {figure}"
        return f"{feature.name}: {change}; --max-{kind} is {self.thresholds[kind]:g}"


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
    """Compare two datasets that have the same transform, or extensions of it.

    A feature has changed if its PSI is above `max_drift`, its share of missing values moves by `max_missing`, or its
    share of unknown tokens rises by `max_unknown`. A click rate has if it moves by `max_clicks` of its old value.
    Features in `ignore` are shown, but not judged. At most `sample_rows` rows of each split are read.
    """
    limits = {"drift": max_drift, "missing": max_missing, "unknown": max_unknown, "clicks": max_clicks}
    for name, limit in limits.items():
        if not 0 <= limit < math.inf:
            raise InputError(f"max_{name} is {limit}, and must be a finite number from 0")
    require_at_least(1, sample_rows=sample_rows)
    before, after = _Side(open_dataset(old), int(sample_rows)), _Side(open_dataset(new), int(sample_rows))
    pair = _Pair(before, after, limits)
    features = [*pair.labels(), *pair.dense(), *pair.categorical()]
    ignored = _named([ignore] if isinstance(ignore, str) else ignore, features, before.saved.plan.dense)
    features = [
        replace(each, changed=[], not_judged="it is ignored, with its shares")
        if each.name in ignored
        else each
        for each in features
    ]
    notes = (
        [] if before.manifest.recipe.get("where") == after.manifest.recipe.get("where") else [_OTHER_WHERE]
    )
    return Comparison(before.place, after.place, Change(before.rows, after.rows), limits, features, notes)


def _named(names: Sequence[str], features: Sequence[ComparedFeature], dense: Sequence[Feature]) -> set[str]:
    """Find features in any letter case. A vector's name stands for all its values."""
    known = {feature.name.lower(): feature.dense_names for feature in dense}
    known |= {feature.name.lower(): (feature.name,) for feature in features}
    with errors_in("ignore"):
        require_known([name.lower() for name in names], known, "feature")
    return {found for name in names for found in known[name.lower()]}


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
    """One of the two datasets."""

    def __init__(self, dataset: Dataset, sample_rows: int) -> None:
        self.dataset, self.place, self._sample_rows = dataset, dataset.place_of(dataset.folder), sample_rows
        self.saved = SavedTransform.of(dataset.folder, dataset.manifest)
        self.manifest, self.statistics = self.saved.manifest, self.saved.manifest.statistics
        self.splits = splits_with_rows(dataset)
        self.rows = sum(map(dataset.rows, self.splits))
        if self.rows != sum(self.manifest.rows.values()) or not self.rows:
            raise InputError(f"{self.place}: compare takes the folder of a whole dataset, which has rows")
        self.logged_rows = self.manifest.rows_before_sampling
        # The digests of its vocabulary and of those that it extends, the nearest first.
        self.lineage = [self.manifest.vocabulary_digest, *self.statistics.get("extends", ())]
        self.was_fitted = self.statistics["counted_rows"] > 0
        is_fit_on_train = self.manifest.recipe.get("fit_on") == "train" or not self.was_fitted
        self.held_out = tuple(split for split in self.splits if split != "train" and is_fit_on_train)
        self._sampled = dict[tuple[str, ...], SampledRows]()

    @cached_property
    def _samples(self) -> dict[str, SampledRows]:
        return {split: SplitSample(self.dataset, split, self._sample_rows).kept for split in self.splits}

    def sampled(self, splits: tuple[str, ...]) -> SampledRows:
        if splits not in self._sampled:
            self._sampled[splits] = SampledRows.joined([self._samples[split] for split in splits])
        return self._sampled[splits]

    def sampled_for(self, feature: Feature) -> SampledRows:
        return self.sampled(self.steady_splits(feature) or self.held_out or self.splits)

    def steady_splits(self, feature: Feature) -> tuple[str, ...]:
        """Find the splits in which a feature has the values that later logs of the same traffic would get."""
        if feature.past:
            if not (times := self.statistics.get("times")):
                return ()
            ages = {split: first - times["start"] for split, (first, _) in times["spans"].items()}
            return tuple(split for split, age in ages.items() if age >= feature.past.within)
        if feature.is_time_part:
            return ()
        # A keyed feature that was fitted on these logs has seen the very rows of train.
        return self.held_out if self.was_fitted and feature.is_keyed else self.splits

    def clicks(self, label: int) -> _Share:
        if label == 0:
            return _Share(sum(self.statistics["clicks"].values()) / self.logged_rows, self.rows)
        values = self.sampled(self.splits).label(label)
        return _Share(values.share(values.values == 1), values.effective_rows)

    def token_shares(self, slot: int) -> _Shares:
        """Find the shares of missing and unknown tokens, in held-out rows if train was counted or lost negatives."""
        is_train_unlike_new_logs = self.was_fitted or self.logged_rows > self.rows
        splits = self.held_out if is_train_unlike_new_logs and self.held_out else self.splits
        ids, figures = self.sampled(splits).ids(slot), self.statistics["tokens"][slot]
        zeros = ids.lengths.share(ids.lengths.values == 0) if ids.lengths else ids.share(ids.values == 0)
        if figures["vocabulary"] is None:
            shares = {"missing": zeros}
        elif figures.get("unknown") or ids.lengths:
            shares = {"missing": zeros, "unknown": self._unknown_share(ids, figures)}
        elif "unknown_rows" in figures:  # id 0 stands for both, and the manifest counts the unknown ones
            missing = self._missing_share(zeros, figures, splits, ids.effective_rows)
            shares = {"missing": missing, "unknown": self._unknown_share(ids, figures) - missing}
        else:
            shares = {"unknown": self._unknown_share(ids, figures)}
        return {name: _Share(share, ids.effective_rows) for name, share in shares.items()}

    def _unknown_share(self, ids: Values, figures: SlotStatistics) -> float:
        """A token is unknown if it had no id before its own row was counted, as it will be for tomorrow's rows."""
        vocabulary, unknown = self.saved.vocabularies[str(figures["vocabulary"])], figures.get("unknown", 0)
        is_held_out = self.was_fitted and self.held_out
        first_new = vocabulary["cardinality"] if is_held_out else _first_new_id(vocabulary)
        items = ids.where(ids.values != NO_ITEM)
        is_set_aside = (items.values >= 1) & (items.values <= unknown) if unknown else items.values == 0
        return items.share(is_set_aside | (items.values >= first_new))

    def _missing_share(
        self, zeros: float, figures: SlotStatistics, splits: tuple[str, ...], sampled: float
    ) -> float:
        """Subtract the exact share of unknown tokens from a sample's zeros. A rest within its noise counts as 0."""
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
    """Find the first id of the tokens that would be unknown if their own row had not been counted.

    In an extension, these are the new tokens. In a counted vocabulary, they are those that only just got an id.
    """
    size, bins = vocabulary["cardinality"], vocabulary.get("histogram")
    if not bins:
        return size - vocabulary.get("new_tokens", 0)
    first = 1 + vocabulary.get("unknown", 0)
    for count, tokens in zip(reversed(bins["lowest_count"]), reversed(bins["tokens"]), strict=True):
        if first + tokens >= size:
            is_at_limit = count == vocabulary["frequency_limit"] or size == vocabulary["max_cardinality"]
            return first if is_at_limit and count <= EXACT_COUNTS else size
        first += tokens
    return size


class _Pair:
    def __init__(self, old: _Side, new: _Side, limits: dict[str, float]) -> None:
        self.old, self.new, self.sides, self.limits = old, new, (old, new), limits
        common = [digest for digest in old.lineage if digest in new.lineage]
        steps = {side.manifest.plan_digest.features for side in self.sides} - {()}
        shapes = {(len(side.dataset.schema.dense), len(side.dataset.schema.slots)) for side in self.sides}
        if not common or len(steps) > 1 or len(shapes) > 1:
            raise InputError(
                f"{old.place} and {new.place} were fitted apart, so their ids and values mean different things; "
                "prepare the new logs with --vocabulary OLD or --extend OLD"
            )
        self.vocabulary = common[0]  # the digest of the latest one that both have
        self.schema, self.plan = old.dataset.named_schema, old.saved.plan

    def labels(self) -> Iterator[ComparedFeature]:
        is_labelled = all(side.manifest.labelled for side in self.sides)
        for at, name in enumerate(self.schema.labels if is_labelled else ()):
            if self.old.statistics["labels"][at]["binary"]:
                yield self._judged(name, [], [{"clicks": side.clicks(at)} for side in self.sides])
            else:
                yield self._judged(name, [side.sampled(side.splits).label(at) for side in self.sides], [])

    def dense(self) -> Iterator[ComparedFeature]:
        features = [feature for feature in self.plan.dense for _ in feature.dense_names]
        is_rounded = any(FORMATS[side.dataset.format].dense_type == "float16" for side in self.sides)
        for at, (name, feature) in enumerate(zip(self.schema.dense, features, strict=True)):
            values = [side.sampled_for(feature).dense(at, is_rounded) for side in self.sides]
            counts = [(side.statistics["dense"][at]["missing"], side.logged_rows) for side in self.sides]
            shares = [{"missing": _Share(missing / rows, rows)} for missing, rows in counts]
            yield self._judged(name, values, shares, feature)

    def categorical(self) -> Iterator[ComparedFeature]:
        for at, (slot, feature) in enumerate(zip(self.schema.slots, self.plan.categorical, strict=True)):
            known = self.old.known_ids(at, self.vocabulary)
            unknown = range(1, 1 + self.old.statistics["tokens"][at].get("unknown", 0))
            values = [side.sampled_for(feature).ids(at).without_ids(unknown, known) for side in self.sides]
            yield self._judged(slot.name, values, [side.token_shares(at) for side in self.sides], feature)

    def _judged(
        self, name: str, values: Sequence[Values], shares: Sequence[_Shares], feature: Feature | None = None
    ) -> ComparedFeature:
        """`values` and `shares` each have the old side's and the new side's, or are empty."""
        drift = drift_between(*values) if values else None
        not_judged = self._why_drift_is_expected(feature) if feature else None
        changed = ["drift"] if drift and drift.passes(self.limits["drift"]) and not not_judged else []
        old, new = shares or ({}, {})
        kinds = [kind for kind in old if kind in new]
        clustering = max((side.clustering for side in values), default=1)
        changed += [
            kind for kind in kinds if self._has_changed(kind, old[kind], new[kind], clustering, feature)
        ]
        changes = {kind: Change(old[kind].value, new[kind].value) for kind in kinds}
        return ComparedFeature(name, drift.psi if drift else None, changed, not_judged, **changes)

    def _why_drift_is_expected(self, feature: Feature) -> str | None:
        if all(side.steady_splits(feature) for side in self.sides):
            return None
        if feature.is_time_part:
            return "it follows the clock"
        return "its past may still be filling" if feature.past else "it was fitted on all the rows"

    def _has_changed(
        self, kind: str, old: _Share, new: _Share, clustering: float, feature: Feature | None
    ) -> bool:
        has_moved = old.moved(new, self.limits[kind] * (old.value if kind == "clicks" else 1), clustering)
        if kind == "unknown":
            return has_moved and new.value > old.value and not (feature and feature.is_time_part)
        if feature and feature.past:  # it starts empty, and is missing less often as it fills
            return has_moved and new.value > old.value and not self.new.was_fitted
        return has_moved
