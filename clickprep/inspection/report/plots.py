"""The page's plots: what they show, and the places of their axes and marks in pixels. templates/ draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clickprep.inspection.report.model import (
    CategoricalColumn,
    DenseColumn,
    Figures,
    Period,
    Signal,
    Threshold,
    logged_name,
)
from clickprep_core.errors import percentage
from clickprep_core.machine import format_size

Tick = tuple[float, str]
_PLOTTED_LIMIT = 1000  # unless the dataset's own is higher
_MOST_DAY_LABELS = 6
_MOST_LABEL_CHARACTERS = 18


def _compact(number: float) -> str:
    """Write 1200000 as 1.2M."""
    for size, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if 1e12 > abs(number) >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick] = ()
    is_log: bool = False

    @classmethod
    def linear(cls, low: float, high: float, label: Callable[[float], str] = _compact) -> Axis:
        """Make an axis from the round tick below `low` to the one above `high`."""
        rough = ((high - low) or abs(high) / 10 or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = unit * next(each for each in (1, 2, 5, 10) if unit * each >= rough * 0.999)
        last = math.ceil(high / step - 1e-9)
        first = min(math.floor(low / step + 1e-9), last - 1)
        return cls(first * step, last * step, [(n * step, label(n * step)) for n in range(first, last + 1)])

    @classmethod
    def logarithmic(cls, low: float, high: float) -> Axis:
        """Make a logarithmic axis between round ticks. `low` is at least 1."""
        digits = (1, 2, 5) if high / low <= 1000 else (1,)
        marks = [digit * 10**power for power in range(len(str(int(high))) + 1) for digit in digits]
        first = max(mark for mark in marks if mark <= low)
        last = min(mark for mark in marks if mark >= high and mark > first)
        return cls(first, last, [(mark, _compact(mark)) for mark in marks if first <= mark <= last], True)

    def share(self, value: float) -> float:
        scale: Callable[[float], float] = math.log if self.is_log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


@dataclass(frozen=True)
class Bar:
    start: float
    stop: float
    height: float
    tip: str


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tip: str
    style: str = "dot"  # a class of page.css
    callout: str = ""  # shown beside the point


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    size: tuple[int, int] = (500, 300)
    margins: tuple[int, int, int, int] = (34, 24, 44, 50)  # top, right, bottom, left
    x_label: str = ""
    right_ticks: Sequence[Tick] = ()  # the y axis in a second unit
    bars: Sequence[Bar] = ()
    points: Sequence[Point] = ()  # joined by a line

    def x_pixel(self, x: float) -> float:
        _, right, _, left = self.margins
        return round(left + self.x.share(x) * (self.size[0] - left - right), 1)

    def y_pixel(self, y: float) -> float:
        top, _, bottom, _ = self.margins
        return round(top + (1 - self.y.share(y)) * (self.size[1] - top - bottom), 1)


def threshold_plots(report: Figures) -> list[Plot]:
    current = report.current
    if not report.thresholds or current.coverage is None:
        return []
    highest = max(_PLOTTED_LIMIT, 2 * (current.frequency_limit or 0))
    curve = {each.frequency_limit: each for each in (*report.thresholds, current) if each.frequency_limit}
    curve = {limit: curve[limit] for limit in sorted(curve) if limit <= highest}
    limits, rows = Axis.logarithmic(1, max(curve)), [each.embedding_rows for each in curve.values()]
    rows_axis = Axis.logarithmic(min(rows), max(rows))
    row_bytes = 1e9 * current.model_gb / current.embedding_rows
    callout = f"{_compact(current.embedding_rows)} rows, {format_size(1e9 * current.model_gb)}"
    size = Plot(
        "Embedding rows and model size",
        limits,
        rows_axis,
        margins=(34, 82, 44, 44),
        x_label="frequency limit",
        right_ticks=[(count, format_size(count * row_bytes)) for count, _ in rows_axis.ticks],
        points=_curve_points(curve, current, lambda each: each.embedding_rows, callout),
    )
    points = _curve_points(curve, current, lambda each: each.coverage or 0, percentage(current.coverage))
    coverage_axis = Axis.linear(min(point.y for point in points), 1, _percent)
    return [size, Plot("Tokens covered", limits, coverage_axis, x_label="frequency limit", points=points)]


def day_plots(days: Sequence[Period]) -> list[Plot]:
    if len(days) < 2:
        return []
    step = math.ceil(len(days) / _MOST_DAY_LABELS)
    names = [(at, _tail(days[at].name.rpartition("/")[2], 12)) for at in range(0, len(days), step)]
    axis, size, margins = Axis(-0.6, len(days) - 0.4, names), (500, 220), (34, 24, 28, 50)
    bars = [
        Bar(at - 0.4, at + 0.4, day.rows, f"{day.name}: {day.rows:,} rows") for at, day in enumerate(days)
    ]
    rows = Plot("Rows", axis, Axis.linear(0, max(day.rows for day in days)), size, margins, bars=bars)
    points = [
        Point(at, day.click_rate, f"{day.name}: {percentage(day.click_rate)}")
        for at, day in enumerate(days)
        if day.click_rate is not None
    ]
    if not points:
        return [rows]
    # From 0, so that noise does not look like drift.
    rates = Axis.linear(0, max(point.y for point in points) or 0.01, _percent)
    return [rows, Plot("Click rate", axis, rates, size, margins, points=points)]


def dense_plots(features: Sequence[DenseColumn]) -> list[Plot]:
    plots = []
    for feature in features:
        if (found := feature.distribution) is None:
            continue
        counts, width = found.histogram, (found.maximum - found.minimum) / len(found.histogram)
        if width:
            axis = Axis(
                0, len(counts), [(0, _compact(found.minimum)), (len(counts), _compact(found.maximum))]
            )
        else:  # a constant: one narrow bar in the middle
            axis = Axis(-5, 6, [(0.5, _compact(found.minimum))])
        bars = []
        for at, count in enumerate(counts):
            span = f"{found.minimum + at * width:.4g} to {found.minimum + (at + 1) * width:.4g}"
            bars.append(Bar(at + 0.06, at + 0.94, count, f"{span}: {percentage(count / sum(counts))}"))
        name = _tail(logged_name(feature), 24)
        plots.append(Plot(name, axis, Axis(0, max(counts)), (200, 112), (22, 16, 22, 12), bars=bars))
    return plots


def timeline(report: Figures) -> dict[str, tuple[float, float]]:
    """Give the start and the length of each split's span of time, as shares of all splits' span."""
    spans = report.spans()
    ends = sorted(end for span in spans.values() for end in span)
    if not ends or not (whole := ends[-1] - ends[0]):
        return {}
    return {
        name: ((first - ends[0]) / whole, (last - first) / whole) for name, (first, last) in spans.items()
    }


def highest_rate(signal: Signal) -> float:
    """Find the click rate that fills a feature's bars. They start at 0, so that noise does not look like signal."""
    return max((rate for group in signal.groups for rate in group.click_rate.values()), default=0) or 1


def group_labels(signal: Signal) -> list[str]:
    """Keep the end of a long token, as that is where URLs and paths differ."""
    names = [group.name for group in signal.groups]
    return names if signal.kind == "dense" else [_tail(name, _MOST_LABEL_CHARACTERS) for name in names]


def token_shares(slots: Sequence[CategoricalColumn]) -> list[dict[str, float]]:
    """Split each column's values by the kind of their token. The list is empty if none were counted."""
    shares = []
    for slot in slots:
        rare, missing = slot.rare_share, slot.missing_share
        if rare is None or missing is None:
            shares.append({"kept": 0.0, "rare": 0.0, "missing": 0.0})
        else:
            shares.append({"kept": 1 - rare - missing, "rare": rare, "missing": missing})
    return shares if any(slot.rare_share is not None for slot in slots) else []


def _curve_points(
    curve: dict[int, Threshold], current: Threshold, figure: Callable[[Threshold], float], callout: str
) -> list[Point]:
    points = []
    for limit, each in curve.items():
        size = f"{each.embedding_rows:,} rows, {format_size(1e9 * each.model_gb)}"
        tip = f"FL {limit}: {size}, {percentage(each.coverage)} covered"
        if each is current:
            points.append(Point(limit, figure(each), tip, "current", f"FL {limit}: {callout}"))
        else:
            points.append(Point(limit, figure(each), tip, "hover"))
    return points


def _percent(value: float) -> str:
    return f"{100 * value:.6g}%"


def _tail(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + text[1 - most :]
