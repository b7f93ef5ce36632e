"""Checking vocabularies, and which of their counts the rows must bear out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from clickprep.inspection.recorded import Recorded, VocabularyFile
from clickprep.inspection.verify.findings import Faults, recording_faults
from clickprep.inspection.verify.occurrences import Occurrences
from clickprep_core.errors import InputError
from clickprep_core.tasks import Stage, run_on_threads
from transcode.manifest import Manifest


@dataclass(frozen=True)
class Expected:
    """What the manifest says of a vocabulary."""

    vocabulary: VocabularyFile
    unknown: int | None  # None if only the file can tell
    generations: tuple[int, ...] | None  # the tokens in each sorted stretch, if that is known
    frequency_limit: int
    first_counted: int | None  # ids from here on have their counts from this dataset's logs
    lost_some: bool  # `negatives` or `pad` dropped tokens after they were counted

    @classmethod
    def of(cls, vocabulary: VocabularyFile, recorded: Recorded) -> Expected:
        first = vocabulary.slots[0]
        figures, unknown = recorded.slot(first.name), recorded.slot(first.name).get("unknown")
        generations, first_counted = None, None
        if unknown is not None:
            generations = tuple(figures.get("generations", [first.cardinality - 1 - unknown]))
        if "histogram" in figures:
            first_counted = 1 + (unknown or 0)
        elif "new_tokens" in figures:
            first_counted = first.cardinality - figures["new_tokens"]
        is_cut = any(recorded.slot(slot.name).get("longest", 0) > slot.max_hot for slot in vocabulary.slots)
        lost_some = is_cut or recorded.overall.get("dropped_negatives", 0) > 0
        return cls(
            vocabulary, unknown, generations, figures.get("frequency_limit", 1), first_counted, lost_some
        )

    def no_occurrences(self) -> Occurrences:
        return Occurrences(self.vocabulary.slots[0].cardinality, self.first_counted or 1)


def counted_splits(manifest: Manifest | None, recorded: Recorded, whole: Collection[str]) -> list[str]:
    """List the splits that the vocabularies were counted over, if all of their rows are here."""
    is_extension = any("new_tokens" in each for each in recorded.slots.values())
    if manifest is None or not (recorded.counted or is_extension):
        return []
    is_train = manifest.recipe.get("fit_on") == "train"
    counted = ["train"] if is_train else [split for split, rows in manifest.rows.items() if rows]
    return counted if set(counted) <= set(whole) else []


def check_vocabularies(
    expected: Sequence[Expected],
    found: dict[str, Occurrences],
    splits: Sequence[str],
    faults: Faults,
    workers: int,
) -> None:
    """Check the files, and their counts against what was `found`, by slot, in the rows of `splits`."""
    tasks = [partial(_check, each, found, splits, faults) for each in expected]
    sizes = [each.vocabulary.slots[0].cardinality for each in expected]
    run_on_threads(Stage("vocabulary", tasks, sizes, "tokens"), workers)


def describe_unchecked(expected: Sequence[Expected], recorded: Recorded, is_compared: bool) -> Iterator[str]:
    if any(each.generations is None for each in expected):
        yield "the vocabulary's order, as it is not known whether it was extended"
    if not is_compared:
        yield "the vocabulary's counts, which are not known to be those of these rows"
        return
    if recorded.overall.get("extends"):
        yield "the counts of the tokens that were there before --extend, which are those of earlier logs"
    if names := [each.vocabulary.slots[0].name for each in expected if each.lost_some]:
        cause = (
            "`negatives` dropped rows" if recorded.overall.get("dropped_negatives", 0) else "`pad` cut lists"
        )
        yield f"the counts of {', '.join(names)} beyond an upper bound, as {cause} after counting"


def _check(expected: Expected, found: dict[str, Occurrences], splits: Sequence[str], faults: Faults) -> None:
    from clickprep.inspection.verify.vocabulary import check_vocabulary  # only now is PyArrow needed

    path, names = expected.vocabulary.path, [slot.name for slot in expected.vocabulary.slots]
    if path in faults:
        return
    with recording_faults(path, faults):
        counted, in_rows = check_vocabulary(expected), expected.no_occurrences()
        if all(name in found for name in names):
            for name in names:
                in_rows.add(found[name])
            if difference := counted.difference(in_rows, expected.lost_some):
                raise InputError(f"{difference} in {' and '.join(names)} of {', '.join(splits)}")
