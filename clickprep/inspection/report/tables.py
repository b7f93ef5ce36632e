"""A report's tables as text, which the terminal and the page both show."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clickprep.inspection.drift import MOST_DRIFT
from clickprep.inspection.report.model import (
    CategoricalColumn,
    DenseColumn,
    Figures,
    LabelColumn,
    Means,
    Period,
    Row,
    Threshold,
    logged_name,
)
from clickprep.inspection.text_tables import Table
from clickprep_core.errors import percentage
from clickprep_core.machine import format_size
from transcode.statistics import matched_share

_MOST_CHARACTERS = 48  # of a token, or of the ids of a multi-hot slot
_SHOWN_LIMITS = (1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 1000)
_MOST_DAYS = 100
_MOST_ARGUMENTS = 6  # of a step, such as the bounds of buckets


def headline(report: Figures) -> str:
    options = ", ".join(f"{name} {str(value).lower()}" for name, value in report.format_options.items())
    rows = f"{sum(split.rows for split in report.splits):,} rows, " if report.splits else ""
    return (
        f"{report.format}{f' ({options})' if options else ''}, {format_size(report.bytes)}, {rows}"
        f"{len(report.dense)} dense and {len(report.categorical)} categorical features"
    )


def findings(report: Figures) -> list[str]:
    return [*report.concerns, *(f"{warning}." for warning in report.warnings)]


def all_tables(report: Figures) -> list[Table]:
    """A table without rows is not shown."""
    return [
        signals_table(report),
        splits_table(report),
        labels_table(report),
        days_table(report),
        categorical_table(report),
        unknown_table(report),
        lists_table(report),
        dense_table(report),
        steps_table(report),
        side_tables_table(report),
        state_table(report),
        first_rows_table(report),
        thresholds_table(report),
    ]


def signals_table(report: Figures) -> Table:
    splits, rows = report.signal_splits, []
    for signal in report.signals:
        rates = [group.click_rate[splits[0]] for group in signal.groups]
        aucs = [f"{signal.auc[split]:.3f}" if split in signal.auc else "" for split in splits]
        extremes = f"{min(rates):.1%} to {max(rates):.1%}" if rates else ""
        drift = "" if signal.drift is None else f"{signal.drift:.3f}"
        drift = f"({drift})" if drift and signal.may_drift else drift
        rows.append([signal.name, signal.concern or "", *aucs, drift, extremes])
    caption = ""
    if report.label_columns:
        label = report.label_columns[0]
        outcome = label.name if label.is_binary else f"whether {label.name} is in its upper half"
        caption = f"How well each alone predicts {outcome}: an AUC of 0.5 is chance, and one near 1 a leak. "
        caption += "Click rates are the lowest and highest of its deciles or top tokens. "
    if splits[1:]:
        caption += f"Drift is the PSI from {splits[0]} to {splits[1]}; above {MOST_DRIFT} is large."
        if any(signal.may_drift for signal in report.signals):
            caption += " In brackets it is to be expected."
    concerning = [at for at, signal in enumerate(report.signals) if signal.concern]
    header = ["feature", "concern", *(f"{split} AUC" for split in splits), "drift", "click rates"]
    return Table("Features", caption, header, rows if caption else [], 2, concerning)


def splits_table(report: Figures) -> Table:
    caption = "~ marks a rate from a sample. " if any(split.is_estimate for split in report.splits) else ""
    caption += "" if report.time_column is None else f"Times are those of {report.time_column}, in UTC."
    return _periods("Splits", caption, "split", report.splits)


def labels_table(report: Figures) -> Table:
    """It is empty for a single binary label, as the table of splits has its rate."""

    def row(column: LabelColumn, kind: str) -> list[str]:
        return [column.name, kind, *_cells(report, column.means, percentage if column.is_binary else _number)]

    rows = [row(each, "rate" if each.is_binary else "mean") for each in report.label_columns]
    if report.weight:
        rows.append(row(report.weight, "mean weight"))
    is_plain = len(rows) == 1 and rows[0][1] == "rate"
    return _by_split(report, "Labels", "", ["label", "figure"], [] if is_plain else rows)


def days_table(report: Figures) -> Table:
    caption = f"The first {_MOST_DAYS} of {len(report.days):,}." if len(report.days) > _MOST_DAYS else ""
    return _periods("Days", caption, "day or file", report.days[:_MOST_DAYS])


def categorical_table(report: Figures) -> Table:
    is_multi_hot = any(_hotness(slot) != "1" for slot in report.categorical)
    rows = [
        [
            *_names(slot),
            slot.shared_vocabulary or "",
            _marked(f"{slot.cardinality:,}", slot.cardinality_is_estimate),
            "" if slot.new_tokens is None else f"{slot.new_tokens:,}",
            _hotness(slot) if is_multi_hot else "",
            "" if slot.distinct is None else f"{slot.distinct:,}",
            f"{slot.frequency_limit or ''}" if report.current.frequency_limit is None else "",
            percentage(slot.missing_share),
            percentage(slot.rare_share),
        ]
        for slot in report.categorical
    ]
    caption = ""
    if any(slot.distinct is not None for slot in report.categorical):
        counted = "train" if report.recipe.get("fit_on") == "train" else "all splits"
        caption = f"Missing and rare tokens get id 0; shares are of the rows of {counted}."
        if report.steps:
            caption = f"Missing and rare are shares of all that a vocabulary was counted over, in {counted}."
    figures = ["cardinality", "new tokens", "ids per row", "distinct", "limit", "missing", "rare"]
    return Table("Categorical features", caption, ["feature", "column", "vocabulary", *figures], rows, 3)


def unknown_table(report: Figures) -> Table:
    exact = [slot for slot in report.categorical if slot.unknown_shares]
    if exact:
        caption = "The share of rows with a token that the vocabulary lacks; in a list, at least one."
        rows = [[slot.name, *_cells(report, slot.unknown_shares, percentage)] for slot in exact]
        return _by_split(report, "Unknown tokens", caption, ["feature"], rows)
    caption = (
        "The share of ids that are 0. In prepared data, that is for missing, rare and unseen tokens alike."
    )
    rows = [[logged_name(slot), *_cells(report, slot.zero_shares, percentage)] for slot in report.categorical]
    return _by_split(report, "Id 0", caption, ["feature"], rows)


def lists_table(report: Figures) -> Table:
    rows = [
        [slot.name, *_cells(report, slot.list_lengths, "{:.2f}".format), f"{slot.longest_list or ''}"]
        for slot in report.categorical
        if slot.list_lengths
    ]
    caption = "The mean number of items in a row, without padding."
    return _by_split(report, "List lengths", caption, ["feature"], rows, "longest")


def dense_table(report: Figures) -> Table:
    rows = [
        [*_names(each), percentage(each.missing_share), percentage(each.clipped_share), *_statistics(each)]
        for each in report.dense
    ]
    header = ["feature", "column", "missing", "clipped", "min", "median", "mean", "max", "not finite"]
    caption = f"Values as stored, from {_describe_sample(report)}." if report.sample_split else ""
    return Table("Dense features", caption, header, rows, 2)


def steps_table(report: Figures) -> Table:
    rows = []
    for name, steps in report.steps.items():
        shown = [step for step in steps if step != {"from": name}]
        rows.append([name, f"[{', '.join(map(_step, shown))}]"])
    return Table("Steps", "As they were fitted, with numbers rounded.", ["feature", "steps"], rows, 2)


def side_tables_table(report: Figures) -> Table:
    rows = []
    for name, table in report.side_tables.items():
        matched = percentage(matched_share(table))
        rows.append([name, table["file"], f"{table['keys']:,}", f"{matched} of {table['unit']}"])
    caption = "The dataset keeps the used columns of each key's latest row."
    return Table("Side tables", caption, ["table", "file", "keys", "matched"], rows, 2)


def state_table(report: Figures) -> Table:
    rows = [[own["feature"], own["file"], f"{own['keys']:,}", f"{own['events']:,}"] for own in report.state]
    caption = "What requests and later logs start from."
    caption += f" The logs end at {report.logs_end}." if report.logs_end else ""
    return Table("State", caption, ["feature", "file", "keys", "events"], rows, 2)


def first_rows_table(report: Figures) -> Table:
    names = [[name, ""] for name in report.labels]
    names += [[report.weight.name, ""]] if report.weight else []
    names += [*map(_names, report.dense), *map(_names, report.categorical)]
    columns = [
        [
            *("not finite" if value is None else _number(value) for value in _numbers(row, report)),
            *(_shortened(_value(each, row.tokens is not None)) for each in row.tokens or row.ids),
        ]
        for row in report.first_rows
    ]
    rows = [[*name, *values] for name, *values in zip(names, *columns, strict=True)] if columns else []
    is_decoded = any(row.tokens for row in report.first_rows)
    caption = "Tokens are in quotes; - is id 0 (missing, rare or unseen)." if is_decoded else ""
    if is_decoded and report.steps:
        caption = "Tokens are in quotes; - is id 0, and #N is a hash, a bucket or an id for unknown tokens."
    header = ["feature", "column", *(f"row {number + 1}" for number in range(len(columns)))]
    return Table(f"First rows of {report.sample_split}", caption, header, rows, len(header))


def thresholds_table(report: Figures) -> Table:
    current = report.current
    shown = [each for each in report.thresholds if each.frequency_limit in _SHOWN_LIMITS]
    shown = [each for each in shown if each.frequency_limit != current.frequency_limit] + [current]
    shown.sort(key=lambda each: each.frequency_limit or float("inf"))
    caption = f"Model size is that of float32 embeddings of width {report.embedding_dim}."
    if current.coverage is not None:
        caption += " Covered is the share of token occurrences that keep an id of their own."
    if any(slot.shared_vocabulary for slot in report.categorical):
        caption += " A shared vocabulary counts once."
    rows = [_threshold(each, each is current) for each in shown] if report.categorical else []
    header = ["frequency limit", "embedding rows", "model size", "covered"]
    title = "Which frequency limit?" if report.thresholds else "Embeddings"
    return Table(title, caption, header, rows, 1, [shown.index(current)])


def _marked(figure: str, is_estimate: bool) -> str:
    return f"~{figure}" if is_estimate else figure


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def _periods(title: str, caption: str, kind: str, periods: Iterable[Period]) -> Table:
    rows = [
        [period.name, f"{period.rows:,}", _marked(percentage(period.click_rate), period.is_estimate)]
        + [time[:16].replace("T", " ") for time in period.span or ("", "")]
        for period in periods
    ]
    return Table(title, caption, [kind, "rows", "click rate", "from", "to"], rows, 1)


def _threshold(point: Threshold, is_current: bool) -> list[str]:
    limit = str(point.frequency_limit or "")
    if is_current:
        limit = f"{limit} (this dataset)" if limit else "this dataset"
    covered = _marked(percentage(point.coverage), point.is_estimate)
    return [limit, f"{point.embedding_rows:,}", format_size(1e9 * point.model_gb), covered]


def _names(feature: DenseColumn | CategoricalColumn) -> list[str]:
    return [feature.name, "" if feature.column in (None, feature.name) else str(feature.column)]


def _numbers(row: Row, report: Figures) -> list[float | None]:
    return [*row.labels, *([row.weight] if report.weight else []), *row.dense]


def _hotness(slot: CategoricalColumn) -> str:
    span = str(slot.min_hot) if slot.max_hot == slot.min_hot else f"{slot.min_hot} to {slot.max_hot}"
    return _marked(span, slot.hotness_is_estimate)


def _statistics(feature: DenseColumn) -> list[str]:
    found = feature.distribution
    exact = (found.minimum, found.median, found.mean, found.maximum) if found else ()
    figures = [round(each, 3) + 0.0 for each in exact]  # adding 0 turns -0 into 0
    numbers = [f"{each:.3f}" if abs(each) < 1e6 else f"{each:.3e}" for each in figures] or [""] * 4
    return [*numbers, f"{feature.non_finite:,}" if feature.non_finite else ""]


def _describe_sample(report: Figures) -> str:
    rows = sum(split.rows for split in report.splits if split.name == report.sample_split)
    amount = "all" if report.sample_rows == rows else f"a sample of {report.sample_rows:,} of the"
    return f"{amount} {rows:,} rows of {report.sample_split}"


def _value(value: int | str | Sequence[Any] | None, is_decoded: bool) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_value(item, is_decoded) for item in value)}]"
    if isinstance(value, str):
        return f'"{value}"'
    if value is None:
        return "-"
    return f"#{value}" if is_decoded else str(value)


def _by_split(
    report: Figures, title: str, caption: str, names: list[str], rows: list[list[str]], *last: str
) -> Table:
    if any(cell.startswith("~") for row in rows for cell in row[len(names) :]):
        caption += " ~ marks a figure from a sample."
    header = [*names, *(split.name for split in report.splits), *last]
    return Table(title, caption, header, rows if report.sample_split else [], len(names))


def _cells(report: Figures, means: Means | None, write: Callable[[float], str]) -> list[str]:
    cells = []
    for split in report.splits:
        if means is None or (value := means.by_split.get(split.name)) is None:
            cells.append("")
        else:
            cells.append(_marked(write(value), split.name in means.estimated))
    return cells


def _number(value: float) -> str:
    return f"{value:.5g}"


def _step(step: Any) -> str:
    if not isinstance(step, dict):
        return str(step)
    return ", ".join(name if value is None else f"{name}: {_argument(value)}" for name, value in step.items())


def _argument(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - _MOST_ARGUMENTS:,} more"] if len(value) > _MOST_ARGUMENTS else []
        return f"[{', '.join([*map(_argument, value[:_MOST_ARGUMENTS]), *more])}]"
    if isinstance(value, dict):
        return f"{{{_step({name: each for name, each in value.items() if each is not None})}}}"
    if isinstance(value, float):
        return _number(value)
    is_word = isinstance(value, str) and re.fullmatch(r"\w+", value)
    return value if is_word else json.dumps(value, ensure_ascii=False)
