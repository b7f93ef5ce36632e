"""The warnings about a finished dataset: misread and lost columns, labels of one class, and its trainer."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path

from clickprep_core.errors import printable
from preproc.checks.remedies import ManifestColumn, ManifestColumns, listed
from preproc.logs.header import Column
from transcode.dataset import open_dataset
from transcode.formats.registry import FORMATS
from transcode.manifest import Manifest

_FITTED = "The saved vocabulary fixes how columns are read, so prepare that dataset again: "
_AMPLE_ROWS_PER_LIMIT = 100
_FEWEST_ROWS = 20  # with fewer, a sound column may well have no token twice
_MOST_ROWS = 1 << 20  # read of a split, to find both classes of each of several labels
_LEAST_CHANCE = 0.1  # that rows in random order give such splits; below it, the order is the likelier cause
_SORTED = (
    "The logs look sorted by label. Shuffle their rows, name the splits' files with --train and --test, "
    "or give a recipe `split: {group: COLUMN, shares: [0.8, 0.1, 0.1]}`"
)
_SMALL = "There are too few rows; give more, or larger shares with --split"
_NVIDIA_FORMAT = "split-binary"


def check_result(folder: Path, manifest: Manifest) -> list[str]:
    """Word the warnings about the dataset in `folder`. There are none without the statistics of `prepare`."""
    if "tokens" not in manifest.statistics:
        return []
    columns = ManifestColumns.of(manifest)
    warnings = [
        *misread_warnings(manifest, columns),
        *lost_column_warnings(manifest, columns),
        *one_class_warnings(folder, manifest),
        *trainer_warnings(manifest, columns),
    ]
    return [printable(warning) for warning in warnings]


def misread_warnings(manifest: Manifest, columns: ManifestColumns) -> Iterator[str]:
    is_fitted_before = not manifest.statistics["counted_rows"]  # by --vocabulary or --extend
    found: dict[tuple[str, str], list[ManifestColumn]] = {}
    for column in (*columns.dense, *columns.categorical):
        if doubt := column.statistics.get("doubt"):
            variant = doubt.get("joiner") or _spelling_of(doubt.get("examples", [""])[0])
            found.setdefault((doubt["kind"], variant), []).append(column)
    for (kind, _), own in found.items():
        cause, remedy = _WORDINGS[kind](own, columns)
        if is_fitted_before and kind in ("fractions", "lists"):
            remedy = _FITTED + remedy
        elif is_fitted_before and kind != "unseen":
            remedy = "write the values as in the logs that the saved vocabulary was made from"
        yield f"{listed(column.name for column in own)}: {cause}. {remedy[0].upper()}{remedy[1:]}"


def _fractions(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    example = own[0].statistics["doubt"]["example"]
    cause = f"numbers such as {example} are read as tokens, so their size means nothing to a model"
    return cause, columns.make_dense([column.name for column in own])


def _lists(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    doubt = own[0].statistics["doubt"]
    joiner = json.dumps(doubt["joiner"])
    cause = f"values such as {doubt['example']!r} look like lists joined by {joiner}, but each is one token"
    steps = columns.use_steps(f"[{_source(own[0])}split: {joiner}, {_id_step(own[0])}]")
    return cause, f"{steps}, or {columns.leave_out([column.name for column in own])}"


def _spellings(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    one, other = own[0].statistics["doubt"]["examples"]
    cause = (
        f"one id is spelled in two ways, such as {one!r} and {other!r}, and each spelling is its own token"
    )
    if _spelling_of(one) != "number":
        return cause, "write them in one letter case"
    steps = columns.use_steps(f"[{_source(own[0])}number, {_id_step(own[0])}]")
    return cause, f"spell them alike in the logs, or {steps}"


def _logged(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    cause = "the values look like logarithms already, and the log is taken of them again"
    if columns.has_features:
        return cause, "take the log out of the steps"
    if len(own) == len(columns.dense):
        return cause, "pass --no-dense-log"
    return cause, f"pass --no-dense-log, which holds for all dense columns, or {columns.use_steps('[]')}"


def _beyond_bound(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    return "all sampled values lie beyond one bound of `clip`, and end as the same number", "widen the bounds"


def _early(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    example = own[0].statistics["doubt"]["example"]
    cause = f"times such as {example} are read as Unix seconds, and so lie before 1974"
    return cause, "give `format`, or `unit: s` if that is right; save a spreadsheet's dates as ISO 8601 text"


def _unseen(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
    doubt = own[0].statistics["doubt"]
    counts = {column.statistics["doubt"]["sampled"] for column in own}
    share = f"{doubt['sampled']:,} of {doubt['sampled']:,}" if len(counts) == 1 else "all"
    cause = f"{share} sampled tokens, such as {doubt['example']!r}, are not in the vocabulary of {doubt['dataset']}"
    return cause, "check that the columns, and the spelling of their tokens, are those of that dataset's logs"


def _spelling_of(token: str) -> str:
    return "text" if token.strip("-.0123456789") else "number"


def _source(column: ManifestColumn) -> str:
    return "" if column.sources[0] == column.name else f"from: {json.dumps(column.sources[0])}, "


def _id_step(column: ManifestColumn) -> str:
    step = "hash" if "hash" in column.steps else "vocab"
    return step if column.steps[step] is None else f"{step}: {column.steps[step]}"


_WORDINGS = {
    "fractions": _fractions,
    "lists": _lists,
    "spellings": _spellings,
    "logged": _logged,
    "clipped": _beyond_bound,
    "early": _early,
    "unseen": _unseen,
}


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
    """Tell whether the frequency limit left it no token. A `max_cardinality` that does so is deliberate."""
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
        is_group = group in (str(source).lower() for source in column.sources)
        if column.has_tokens and "items" not in figures and not is_group:
            unknown = figures.get("unknown_rows", {}).items()
            if splits := [
                split for split, rows in unknown if _FEWEST_ROWS <= rows == manifest.rows.get(split)
            ]:
                found.setdefault(" and ".join(splits), []).append(column.name)
    for splits_named, names in found.items():
        yield (
            f"{listed(names)}: every row of {splits_named} has a token that the vocabulary lacks. "
            f"Check that all logs spell tokens alike, or {columns.leave_out(names)}"
        )


def one_class_warnings(folder: Path, manifest: Manifest) -> Iterator[str]:
    splits = [split for split, rows in manifest.rows.items() if rows]
    labels, has_roles = manifest.statistics["labels"], manifest.transform and manifest.transform["has_roles"]
    if not manifest.labelled or not splits:
        return
    if len(labels) == 1:
        rates = {split: [manifest.statistics["clicks"][split] / manifest.rows[split]] for split in splits}
    else:
        binary = [at for at, label in enumerate(labels) if label["binary"]]
        rates = {split: found for split in splits if (found := _first_rates(folder, split, binary))}
    for at, label in enumerate(labels):
        own_rates = {split: own[at] for split, own in rates.items()}
        if label["binary"] and (warning := _word(own_rates, manifest.rows)):
            yield warning if has_roles else f"{label['column']}: {warning}"


def _first_rates(folder: Path, split: str, binary: list[int]) -> list[float] | None:
    """Read until the `binary` labels have shown both classes; None if that takes too many rows."""
    dataset, rows = open_dataset(folder), 0
    sums = [0.0] * len(dataset.schema.labels)
    for batch in dataset.batches(split, None, 0, _MOST_ROWS):
        rows += len(batch)
        sums = [total + float(column.sum()) for total, column in zip(sums, batch.labels.T, strict=True)]
        if all(0 < sums[at] < rows for at in binary) or rows == dataset.rows(split):
            return [total / rows for total in sums]
    return None


def _word(rates: dict[str, float], rows: dict[str, int]) -> str | None:
    """`rates` is the share of label 1, by split."""
    classes = {split: int(rate) for split, rate in rates.items() if rate in (0, 1)}
    if not classes:
        return None
    if len(classes) == len(rates) and len(set(classes.values())) == 1:
        only = next(iter(classes.values()))
        return (
            f"every label is {only} and there is no label {1 - only}, so nothing can be learnt and no AUC "
            f"computed. Check that the label is the right column, or add rows with label {1 - only}"
        )
    facts = []
    for label, words in enumerate(("no clicks", "only clicks")):
        if own := [split for split, only in classes.items() if only == label]:
            facts.append(f"{words} in {' and '.join(own)}")
    mixed = next((split for split in rates if split not in classes), None)
    contrast = f", while {mixed} has {100 * rates[mixed]:.3g}%" if mixed else ""
    usual = rates[mixed] if mixed else 0.5
    chance = math.prod((usual if only else 1 - usual) ** rows[split] for split, only in classes.items())
    is_sorted = chance < _LEAST_CHANCE
    return f"{', and '.join(facts)}{contrast}; one class gives no AUC. {_SORTED if is_sorted else _SMALL}"


def trainer_warnings(manifest: Manifest, columns: ManifestColumns) -> Iterator[str]:
    format = FORMATS.get(manifest.format)
    if format is None or not any(manifest.rows.values()):
        return
    if format.name == _NVIDIA_FORMAT and not columns.dense:
        remedy = (
            "Add a feature that ends in a number" if columns.has_features else "Name one with --numerical"
        )
        yield (
            f"there is no dense feature, and NVIDIA's DLRM, which {format.name} is for, needs at least one. "
            f"{remedy}, or choose another --format, such as parquet; `clickprep train` takes it as it is"
        )
    # Parquet has many other readers, which need no categorical feature.
    if not columns.categorical and format.name in (_NVIDIA_FORMAT, "norm", "raw"):
        remedy = "Add a feature that ends in ids" if columns.has_features else "Name one with --categorical"
        yield (
            f"there is no categorical feature, and the trainers that read {format.name} need at least one. "
            f"{remedy}, or choose another --format, such as parquet"
        )
    keys = sum(column.statistics["cardinality"] for column in columns.categorical)
    if format.hugectr_reader == "Parquet" and manifest.format_options.get("key_bits") == 32 and keys > 2**32:
        yield (
            f"the tables have {keys:,} rows in all, so keys outgrow 32 bits when HugeCTR adds the slot offsets. "
            "Pass --key-bits 64"
        )
