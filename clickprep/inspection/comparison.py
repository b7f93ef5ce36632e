"""What `compare` finds. The fields are the keys of the JSON; None stands for a figure that does not apply."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from clickprep.inspection.text_tables import Table, for_terminal, prose
from clickprep_core.errors import percentage, plural, printable

COMPARISON_VERSION = 1


@dataclass(frozen=True)
class Change:
    old: float
    new: float

    def __str__(self) -> str:
        return f"{percentage(self.old)} to {percentage(self.new)}"


@dataclass(frozen=True)
class ComparedFeature:
    name: str
    drift: float | None  # the PSI
    changed: list[str]  # the figures that pass their thresholds
    not_judged: str | None  # why its drift does not count
    missing: Change | None = None
    unknown: Change | None = None
    clicks: Change | None = None


@dataclass(frozen=True, repr=False)
class Comparison:
    """`str()` gives the text that `clickprep compare` prints."""

    old: str
    new: str
    rows: Change
    thresholds: dict[str, float]
    features: list[ComparedFeature]  # the labels first
    notes: list[str]

    @property
    def changed(self) -> list[str]:
        """The names of the labels and features that pass a threshold."""
        return [own.name for own in self.features if own.changed]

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
        rows = [
            [own.name, _note(own), "" if own.drift is None else f"{own.drift:.3f}"]
            + [str(change or "") for change in (own.missing, own.unknown, own.clicks)]
            for own in self.features
        ]
        caption = "Drift is the population stability index (PSI). Shares go from old to new."
        table = Table.of(
            "Features", caption, ["feature", "note", "drift", "missing", "unknown", "clicks"], rows, 2
        )
        reasons = [
            f"The drift of {own.name} is not judged, as {own.not_judged}."
            for own in self.features
            if own.not_judged
        ]
        causes = [f"{own.name}: {self._cause(own, kind)}" for own in self.features for kind in own.changed]
        verdict = ["Changed", *prose(*causes)] if causes else ["Nothing passes its threshold."]
        return for_terminal(
            [[*map(printable, head), *prose(*self.notes)], table.lines() + prose(*reasons), verdict]
        )

    def _cause(self, feature: ComparedFeature, kind: str) -> str:
        figure = (
            f"its drift is {feature.drift:.2f}"
            if kind == "drift"
            else f"{kind} went from {getattr(feature, kind)}"
        )
        return f"{figure}; --max-{kind} is {self.thresholds[kind]:g}"


def _note(feature: ComparedFeature) -> str:
    if feature.changed:
        return "CHANGED"
    return "" if feature.not_judged is None else "not judged"
