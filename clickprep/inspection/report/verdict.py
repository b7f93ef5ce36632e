"""The lines that open a report: what should be looked at before training, or that nothing was found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

from clickprep.inspection.report.model import Figures, Signal
from clickprep.inspection.report.signals import is_split_by_group
from clickprep_core.checks import Finding
from clickprep_core.errors import first_few, plural
from preproc.guessing.leaks import TELLS_THE_LABEL

_NOTABLE_OVERLAP = 0.1  # of a held-out split's span; a few rows that came late are less


def concerns_in(report: Figures, findings: Sequence[Finding]) -> list[str]:
    """Give what the features and the splits' times show, as sentences, less the leaks that a check has found."""
    first, *others = report.signal_splits or [""]
    by_concern = {
        kind: [own for own in report.signals if own.concern == kind] for kind in ("leak", "fades", "drift")
    }
    concerns = [
        f"{own.name} alone gives the label away{_aucs(own)}. Check that it is known before the click."
        for own in by_concern["leak"]
        if not any((each.place, each.message) == (own.name, TELLS_THE_LABEL) for each in findings)
    ]
    concerns += [
        f"{own.name} predicts the label much better in {first}{_aucs(own)}. It may leak there, or have changed since."
        for own in by_concern["fades"]
    ]
    if drifting := [f"{own.name} (PSI {own.drift:.2f})" for own in by_concern["drift"]]:
        advice = f"Unless {others[0]} has only a few users, check for a new unit or spelling."
        concerns.append(f"{first} and {others[0]} differ in {first_few(drifting)}. {advice}")
    return [*concerns, *_overlaps(report)]


def verdict_of(report: Figures) -> str:
    if count := len(report.concerns) + len(report.warnings):
        return f"{plural(count, 'thing')} to look at before you train."
    if not report.signals or not (strongest := report.signals[0]).auc:
        return "The checks found nothing. There are no labelled rows, or too few, to look for leaks in."
    gap = ", or of a gap between {} and {}".format(*report.signal_splits) if report.signal_splits[1:] else ""
    return f"No sign of a leak in any one feature{gap}. The strongest is {strongest.name}{_aucs(strongest)}."


def _aucs(signal: Signal) -> str:
    figures = " and ".join(f"{auc:.2f} in {split}" for split, auc in signal.auc.items())
    return f", with an AUC of {figures}" if figures else ""


def _overlaps(report: Figures) -> Iterator[str]:
    spans = {own.name: [datetime.fromisoformat(end) for end in own.span] for own in report.splits if own.span}
    if "train" not in spans or is_split_by_group(report.recipe):
        return
    _, end = spans.pop("train")
    if early := [
        name for name, (first, last) in spans.items() if end - first > _NOTABLE_OVERLAP * (last - first)
    ]:
        yield (
            f"By {report.time_column}, train has rows that are newer than some of {' and '.join(early)}, "
            "so scores there may be better than on later days. A split by time avoids that."
        )
