"""Which rows are train, test and validation. Each split is one range of ordinals, in that order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from clickprep_core.errors import InputError
from preproc.features.recipe import Recipe
from preproc.logs.log import Log
from transcode.batch import SPLITS

_DEFAULT_SHARES = (Fraction(8, 10), Fraction(1, 10), Fraction(1, 10))
_HALVES = (Fraction(0), Fraction(1, 2), Fraction(1, 2))
_WHOLE = {split: tuple(Fraction(split == other) for other in SPLITS) for split in SPLITS}


@dataclass(frozen=True)
class SplitRule:
    """Runs of consecutive logs, each with the shares in which its rows are divided."""

    description: str
    runs: tuple[tuple[int, tuple[Fraction, ...]], ...]  # (log count, shares)

    @classmethod
    def by_logs(cls, description: str, counts: Mapping[str, int]) -> SplitRule:
        """So many whole logs for each split."""
        return cls(description, tuple((counts.get(split, 0), _WHOLE[split]) for split in SPLITS))

    def sizes(self, log_rows: Sequence[int]) -> dict[str, int]:
        sizes = dict.fromkeys(SPLITS, 0)
        first = 0
        for count, shares in self.runs:
            rows = sum(log_rows[first : first + count])
            first += count
            parts = [int(share * rows) for share in shares]
            # What rounding down leaves over goes to the last split that is meant to have rows.
            parts[max(index for index, share in enumerate(shares) if share)] += rows - sum(parts)
            for split, part in zip(SPLITS, parts, strict=True):
                sizes[split] += part
        return sizes


def choose_split_rule(logs: Sequence[Log], recipe: Recipe, has_saved_vocabulary: bool) -> SplitRule:
    if logs[0].split is not None:
        counts = Counter(str(log.split) for log in logs)
        return SplitRule.by_logs("as named by the paths, or by --train, --test and --validation", counts)
    if recipe.split is None and has_saved_vocabulary:
        return SplitRule.by_logs("all rows to test", {"test": len(logs)})
    shares = recipe.split_fractions()
    last_day = logs[-1].day
    if shares is None and last_day != logs[0].day:
        last = sum(log.day == last_day for log in logs)
        runs = ((len(logs) - last, _WHOLE["train"]), (last, _HALVES))
        return SplitRule(f"{last_day} halved into test and validation, earlier days train", runs)
    if recipe.split == "last-day":
        raise InputError("--split last-day needs two or more days, named day_<N> or by their dates")
    shares = shares or _DEFAULT_SHARES
    described = ", ".join(f"{float(share):.4g} {split}" for split, share in zip(SPLITS, shares, strict=True))
    return SplitRule(f"in order: {described}", ((len(logs), shares),))
