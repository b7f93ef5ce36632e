"""The sentences that open a report: notes on the dataset, and what should be looked at before training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from clickprep.inspection.recorded import Recorded
from clickprep.inspection.report.model import CategoricalColumn, Figures, Signal
from clickprep.inspection.report.signals import is_split_by_group
from clickprep_core.checks import Finding
from clickprep_core.errors import first_few, plural
from preproc.guessing.leaks import TELLS_THE_LABEL
from transcode.manifest import BAD_ROWS_NAME

_NOTABLE_OVERLAP = 0.1  # of a held-out split's span; a few rows that came late overlap less


def notes_on(recorded: Recorded, slots: list[CategoricalColumn], labelled: bool) -> Iterator[str]:
    if not labelled:
        yield "The logs had no labels, so every label is 0."
    if rows := recorded.statistics.get("bad_rows"):
        yield f"Bad rows skipped: {rows:,}; see {BAD_ROWS_NAME}."
    if rows := recorded.statistics.get("dropped_rows"):
        yield f"Rows of the logs that the recipe's conditions left out: {rows:,}."
    if rows := recorded.dropped_negatives:
        dropped = plural(rows, "row")
        yield f"Sampling of negatives dropped {dropped} of train after fitting, so its click rate is above the logs'."
    if any(slot.cardinality_is_estimate or slot.hotness_is_estimate for slot in slots):
        yield (
            "The dataset does not state all sizes of its slots, so those marked ~ are what the sample holds, "
            "and may be too small. A --sample-rows as large as the largest split gives the true ones."
        )
    if added := [each["new_tokens"] for each in recorded.slots.values() if "new_tokens" in each]:
        earlier = "an earlier vocabulary" if "extends" in recorded.statistics else "the files of `start_from`"
        yield f"It extends {earlier} by {plural(sum(added), 'new token')}; the earlier ids are unchanged."
    elif slots and not recorded.counted:
        yield (
            "There is no threshold curve: it needs the counts that `clickprep prepare` saves when it builds "
            "a vocabulary."
        )


def concerns_in(report: Figures, findings: Sequence[Finding]) -> list[str]:
    """Word what the features and the splits' times show. A leak that a check has found is not repeated."""
    first, *others = report.signal_splits or [""]
    found = {finding.place for finding in findings if finding.message == TELLS_THE_LABEL}
    concerns = [
        f"{each.name} alone gives the label away{_aucs(each)}. Check that it is known before the click."
        for each in report.signals
        if each.concern == "leak" and each.name not in found
    ]
    concerns += [
        f"{each.name} predicts the label much better in {first}{_aucs(each)}. It may leak there, or have changed since."
        for each in report.signals
        if each.concern == "fades"
    ]
    if drifting := [
        f"{each.name} (PSI {each.drift:.2f})" for each in report.signals if each.concern == "drift"
    ]:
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
    spans = report.spans()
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
