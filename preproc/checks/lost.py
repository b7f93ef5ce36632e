"""Warnings about columns that end as one value in every row: all empty, all clipped or all unknown."""

from __future__ import annotations

from collections.abc import Iterator

from preproc.checks.columns import ManifestColumn, ManifestColumns, listed
from preproc.logs.header import Column
from transcode.manifest import Manifest

_AMPLE_ROWS_PER_LIMIT = 100
_FEWEST_ROWS = 20  # with fewer, a sound column may well have no token twice


def lost_column_warnings(manifest: Manifest, columns: ManifestColumns) -> Iterator[str]:
    rows = sum(manifest.rows.values()) + manifest.statistics.get("dropped_negatives", 0)
    if rows:  # else only the transform was written
        yield from _empty(manifest, columns, rows)
        yield from _clipped(columns, rows)
    unexplained = [column for column in columns.categorical if "doubt" not in column.statistics]
    yield from _all_rare(manifest, columns, unexplained)
    yield from _all_unknown(manifest, columns, unexplained)


def _empty(manifest: Manifest, columns: ManifestColumns, rows: int) -> Iterator[str]:
    if dense := [column.name for column in columns.dense if column.statistics["missing"] == rows]:
        yield f"{listed(dense)}: empty in every row. Check the logs, or {columns.leave_out(dense)}"
    if tokens := [column.name for column in columns.categorical if _has_no_tokens(column)]:
        where = "every row" if manifest.statistics["counted_rows"] in (0, rows) else "every fitted row"
        yield f"{listed(tokens)}: empty in {where}. Check the logs, or {columns.leave_out(tokens)}"


def _has_no_tokens(column: ManifestColumn) -> bool:
    if "items" in column.statistics:
        return not any(column.statistics["items"].values())
    return bool(column.statistics.get("distinct") == 0)


def _clipped(columns: ManifestColumns, rows: int) -> Iterator[str]:
    # A value that `fill` gave counts as missing, and may be clipped too.
    names = [
        column.name
        for column in columns.dense
        if 0 < column.statistics["clipped"] in (rows, rows - column.statistics["missing"])
    ]
    if names and columns.has_features:
        yield (
            f"{listed(names)}: all values are too low for the `log` step, and are clipped to 0. "
            "Raise its offset, or use `standardize` in its place"
        )
    elif names:
        yield (
            f"{listed(names)}: all values are below {1 - columns.recipe['dense_offset']:g}, and are clipped "
            "to 0. Raise --dense-offset, or pass --no-dense-log"
        )


def _all_rare(
    manifest: Manifest, columns: ManifestColumns, candidates: list[ManifestColumn]
) -> Iterator[str]:
    rows = manifest.statistics["counted_rows"]
    counted = [column for column in candidates if column.statistics.get("distinct")]
    lost = [column for column in counted if _keeps_no_token(column)]
    if 2 * len(lost) <= len(counted):
        # A short trial of a large log leaves its widest columns without frequent tokens, which more rows mend.
        lost = [column for column in lost if _is_hopeless(column, rows)]
    if not lost:
        return
    names = [column.name for column in lost]
    limit = "`frequency_limit`" if columns.has_features else "--frequency-limit"
    limits = {column.statistics["frequency_limit"] for column in lost}
    times = f"{min(limits)} times" if len(limits) == 1 else "as often as its limit"
    yield (
        f"{listed(names)}: no token is seen {times} in {rows:,} rows, so none gets an id of its own. "
        f"Lower {limit}, or {columns.leave_out(names)}"
    )


def _keeps_no_token(column: ManifestColumn) -> bool:
    """A cap that leaves no room for a token was meant to."""
    return not column.has_tokens and column.statistics["cardinality"] != column.statistics["max_cardinality"]


def _is_hopeless(column: ManifestColumn, rows: int) -> bool:
    """Tell whether a column had ample rows to show a frequent token, or is a row id."""
    figures = column.statistics
    never_repeats = figures["distinct"] == figures["rare"] >= _FEWEST_ROWS
    return bool(never_repeats or rows >= _AMPLE_ROWS_PER_LIMIT * figures["frequency_limit"])


def _all_unknown(
    manifest: Manifest, columns: ManifestColumns, candidates: list[ManifestColumn]
) -> Iterator[str]:
    """A list counts as unknown if one item is, and a split by group keeps that column's tokens apart."""
    rule = manifest.recipe.get("split")
    group = str(rule.get("group")).lower() if isinstance(rule, dict) else ""
    found: dict[str, list[Column]] = {}
    for column in candidates:
        figures = column.statistics
        if (
            column.has_tokens
            and "items" not in figures
            and group not in (str(c).lower() for c in column.sources)
        ):
            unknown = figures.get("unknown_rows", {}).items()
            if splits := [
                split
                for split, count in unknown
                if count == manifest.rows.get(split) and count >= _FEWEST_ROWS
            ]:
                found.setdefault(" and ".join(splits), []).append(column.name)
    for splits_named, names in found.items():
        yield (
            f"{listed(names)}: every row of {splits_named} has a token that the vocabulary lacks. "
            f"Check that all logs spell tokens alike, or {columns.leave_out(names)}"
        )
