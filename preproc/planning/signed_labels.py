"""Labels of -1 and 1. They are recognised once for a job, so that a 0 among them is a fault wherever it stands."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from preproc.features.recipe import Recipe
from preproc.logs.header import Table
from preproc.logs.log import Shard
from preproc.planning.matching import ColumnRoles
from preproc.planning.roles import choose_roles

if TYPE_CHECKING:
    from preproc.logs.looking import LookedAt

_MOST_FILES = 8


def with_signed_labels(
    files: Sequence[LookedAt], recipe: Recipe, saved: ColumnRoles | None
) -> list[LookedAt]:
    """Mark the label columns that the recipe calls signed, or in which the samples show -1 and 1, but no 0."""
    marked = list(files)
    if recipe.signed_labels is False:
        return marked
    model = saved.table if saved else files[0].table
    with suppress(InputError):  # if roles or files are wrong, binding and reading them will say so
        for label in _plain_labels(model, recipe, saved):
            places = [_position(each.table, model, label) for each in files]
            if recipe.signed_labels or _looks_signed(files, places):
                marked = [
                    each if at is None else replace(each, signed_labels=(*each.signed_labels, at))
                    for each, at in zip(marked, places, strict=True)
                ]
    return marked


def _plain_labels(model: Table, recipe: Recipe, saved: ColumnRoles | None) -> list[int]:
    """Find the labels that have no steps of their own."""
    if recipe.features is not None:
        labels = model.positions("labels", recipe.stepless_labels())
    else:
        labels = list((saved.columns if saved else choose_roles(model, recipe)).labels)
    # A condition on the label speaks of the values as they are written.
    tested = [] if recipe.signed_labels else [model.find(column) for column in recipe.where or ()]
    return [at for at in dict.fromkeys(labels) if at not in tested]


def _position(table: Table, model: Table, at: int) -> int | None:
    """Find the model's column: by name where both have one."""
    if table.names == model.names or not (table.names and model.names):
        return at if table.width == model.width and at < table.width else None
    found = table.find(model.name_of(at))
    return found if found is not None and found < table.width else None


def _looks_signed(files: Sequence[LookedAt], places: Sequence[int | None]) -> bool:
    """-1 alone does not count, since contests write it for labels that they hold back."""
    seen: set[float] = set()
    labelled = [(each, at) for each, at in zip(files, places, strict=True) if at is not None]
    for each, at in labelled[:: 1 + len(labelled) // _MOST_FILES]:
        for field in set(_sample(each, at)):
            with suppress(ValueError):
                seen.add(float(field.replace(",", ".")))
        if 0 in seen:
            return False
    return {-1, 1} <= seen


def _sample(file: LookedAt, at: int) -> Sequence[str]:
    if file.sniffed is not None:
        return [row[at] for row in file.sniffed.rows() if at < len(row)]
    from preproc.logs.raw_block import read_table
    from preproc.logs.values import is_readable, plain_array

    if (
        not is_readable(file.schema.types[at], is_token=False)
        or file.schema.names.count(file.schema.names[at]) > 1
    ):
        return []
    with closing(read_table(Shard(replace(file.log, columns=Columns(tokens=(at,))), 0))) as blocks:  # type: ignore[type-var]
        block = next(blocks, None)
    if block is None:
        return []
    # As false counts as 0, a column of booleans needs no more samples.
    return [str(value or 0) for value in plain_array(block.arrays[0]).drop_null().unique().to_pylist()]
