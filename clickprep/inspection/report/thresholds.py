"""The threshold curve: what each frequency limit would give, from the histograms of one run."""

from __future__ import annotations

from collections.abc import Sequence

from clickprep.inspection.recorded import first_sharers
from clickprep.inspection.report.model import Threshold
from transcode.batch import Slot
from transcode.statistics import EXACT_COUNTS, SlotStatistics

_WEIGHT_BYTES = 4  # float32


def threshold_curve(counts: dict[str, SlotStatistics], slots: Sequence[Slot], width: int) -> list[Threshold]:
    """Compute a point for each limit at which a bin begins. `counts` are by a vocabulary's first slot."""
    if not counts:
        return []
    largest = max(
        (count for column in counts.values() for count in column["histogram"]["lowest_count"]), default=0
    )
    rounded = (digit * 10**power for power in range(2, len(str(largest))) for digit in range(2, 11))
    limits = [*range(1, EXACT_COUNTS + 1), *(limit for limit in rounded if limit <= largest)]
    sizes, curve = {slot.name: slot.cardinality for slot in slots}, []
    for limit in limits:
        kept = {name: _kept(column, sizes[name], limit) for name, column in counts.items()}
        _, occurrences, estimates = zip(*kept.values(), strict=True)
        changed = {name: 1 + counts[name].get("unknown", 0) + own[0] for name, own in kept.items()}
        coverage = _coverage(sum(occurrences), counts)
        curve.append(_point(limit, slots, sizes | changed, coverage, width, any(estimates)))
    return curve


def current_threshold(counts: dict[str, SlotStatistics], slots: Sequence[Slot], width: int) -> Threshold:
    limits = {column["frequency_limit"] for column in counts.values()}
    coverage = _coverage(sum(_occurrences(column) - column["rare"] for column in counts.values()), counts)
    sizes = {slot.name: slot.cardinality for slot in slots}
    return _point(limits.pop() if len(limits) == 1 else None, slots, sizes, coverage, width, False)


def _kept(column: SlotStatistics, size: int, limit: int) -> tuple[int, float, bool]:
    """Count the tokens that `limit` keeps and their occurrences, and say if the latter is an estimate."""
    histogram, cap, reserved = column["histogram"], column["max_cardinality"], 1 + column.get("unknown", 0)
    bins = zip(histogram["lowest_count"], histogram["tokens"], histogram["occurrences"], strict=True)
    kept = [each for each in bins if each[0] >= limit]
    tokens = sum(each[1] for each in kept)
    tokens = min(tokens, cap - reserved) if cap else tokens
    if tokens == size - reserved:
        return tokens, _occurrences(column) - column["rare"], False
    room, occurrences = tokens, 0
    for lowest_count, in_bin, own in reversed(kept):
        if room < in_bin:
            return tokens, occurrences + own * room / in_bin, room > 0 and own != in_bin * lowest_count
        room, occurrences = room - in_bin, occurrences + own
    return tokens, occurrences, False


def _occurrences(column: SlotStatistics) -> int:
    return sum(column["histogram"]["occurrences"])


def _coverage(kept: float, counts: dict[str, SlotStatistics]) -> float | None:
    present = sum(_occurrences(column) for column in counts.values())
    return kept / present if present else None


def _point(
    limit: int | None,
    slots: Sequence[Slot],
    sizes: dict[str, int],
    coverage: float | None,
    width: int,
    is_estimate: bool,
) -> Threshold:
    """Slots that share a vocabulary share one table, which has the size of the first."""
    firsts = first_sharers(slots)
    cardinalities = [sizes[slots[first].name] for first in firsts]
    rows = sum(cardinalities[first] for first in set(firsts))
    return Threshold(limit, rows, rows * width * _WEIGHT_BYTES / 1e9, coverage, cardinalities, is_estimate)
