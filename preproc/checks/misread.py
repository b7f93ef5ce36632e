"""Warnings about columns that are read as something that they are not."""

from __future__ import annotations

import json
from collections.abc import Iterator

from preproc.checks.columns import ManifestColumn, ManifestColumns, listed
from transcode.manifest import Manifest

_FITTED = "The saved vocabulary fixes how columns are read, so prepare that dataset again: "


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


def _clipped(own: list[ManifestColumn], columns: ManifestColumns) -> tuple[str, str]:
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
    "clipped": _clipped,
    "early": _early,
    "unseen": _unseen,
}
