"""Which rows are train, test and validation. Each split is one range of ordinals, and train's comes first."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from clickprep_core.errors import InputError
from preproc.logs.log import Log
from transcode.batch import SPLITS

Shares = tuple[Fraction, ...]  # of train, test and validation
DEFAULT_SHARES: Shares = (Fraction(8, 10), Fraction(1, 10), Fraction(1, 10))
# The values of `split` that halve the last day, each with the order in which the logs then hold the splits.
LAST_DAY_RULES = {"last-day": SPLITS, "last-day-validation-first": ("train", "validation", "test")}
_HALVES = (Fraction(0), Fraction(1, 2), Fraction(1, 2))
_WHOLE = {split: tuple(Fraction(split == other) for other in SPLITS) for split in SPLITS}


@dataclass(frozen=True)
class SplitRule:
    """Runs of consecutive logs, each with the shares in which its rows are divided."""

    description: str
    runs: tuple[tuple[int, Shares], ...]  # (log count, shares)
    order: tuple[str, ...] = SPLITS

    @classmethod
    def by_logs(cls, description: str, counts: Mapping[str, int]) -> SplitRule:
        """Give each split a number of whole logs."""
        return cls(description, tuple((counts.get(split, 0), _WHOLE[split]) for split in SPLITS))

    def sizes(self, log_rows: Sequence[int]) -> dict[str, int]:
        """Count each split's rows. The keys are in the order of the rows."""
        sizes = dict.fromkeys(self.order, 0)
        first = 0
        for count, shares in self.runs:
            rows = sum(log_rows[first : first + count])
            first += count
            for split, part in zip(SPLITS, share_out(rows, shares), strict=True):
                sizes[split] += part
        return sizes


def split_ranges(sizes: Mapping[str, int]) -> dict[str, range]:
    """Give each split's ordinals. `sizes` has its keys in the order of the rows."""
    bounds = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return {split: range(*ends) for split, ends in zip(sizes, bounds, strict=True)}


def share_out(rows: int, shares: Shares) -> list[int]:
    """Rows left over by rounding go to the last split that has a share."""
    parts = [int(share * rows) for share in shares]
    parts[max(index for index, share in enumerate(shares) if share)] += rows - sum(parts)
    return parts


def choose_split_rule(logs: Sequence[Log], stated: object, has_saved_vocabulary: bool) -> SplitRule:
    """`stated` is the setting `split`. A split by a column's values is made later, row by row."""
    if logs[0].split is not None:
        counts = Counter(str(log.split) for log in logs)
        return SplitRule.by_logs("as named by the paths, or by --train, --test and --validation", counts)
    if stated is None and has_saved_vocabulary:
        return SplitRule.by_logs("all rows to test", {"test": len(logs)})
    shares = split_shares(stated)
    last_day = logs[-1].day
    if shares is None and last_day != logs[0].day:
        last = sum(log.day == last_day for log in logs)
        runs = ((len(logs) - last, _WHOLE["train"]), (last, _HALVES))
        order = LAST_DAY_RULES.get(str(stated), SPLITS)
        return SplitRule(f"{last_day} halved into {order[1]} and {order[2]}, earlier days train", runs, order)
    if str(stated) in LAST_DAY_RULES:
        raise InputError(f"--split {stated} needs two or more days, named day_<N> or by their dates")
    shares = shares or DEFAULT_SHARES
    return SplitRule(f"in order: {describe_shares(shares)}", ((len(logs), shares),))


def split_shares(stated: object) -> Shares | None:
    """Give the exact shares of train, test and validation, if the setting `split` has them."""
    if not isinstance(stated, str) or stated in LAST_DAY_RULES:
        return None
    return parse_shares("split", "1,0,0" if stated == "none" else stated)


def parse_shares(name: str, text: str) -> Shares:
    parts = text.replace(" ", "")
    is_readable = re.fullmatch(r"((\d{1,3}(\.\d{0,20})?|\.\d{1,20}|\d{1,9}/[1-9]\d{0,8}),){3}", parts + ",")
    shares = [Fraction(part) for part in parts.split(",")] if is_readable else []
    if sum(shares) not in (1, 100):
        others = "last-day, none, or " if name == "split" else ""
        raise InputError(f"{name}: {text!r} is not {others}three fractions that add up to 1")
    return tuple(share / sum(shares) for share in shares)


def describe_shares(shares: Sequence[Fraction]) -> str:
    return ", ".join(f"{float(share):.4g} {split}" for split, share in zip(SPLITS, shares, strict=True))
