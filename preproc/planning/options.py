"""The keywords of `prepare`. Each is the command's flag of the same name; None means its default."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar

from preproc.features.recipe import ColumnList, Recipe
from transcode.formats.options import FormatOptions


class ArrowStream(Protocol):
    """A table of pandas, Polars, DuckDB or Arrow, or a stream of batches."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Paths = str | Path | ArrowStream | Sequence[str | Path | ArrowStream]
Function = TypeVar("Function", bound=Callable[..., Any])


class PrepareOptions(TypedDict, total=False):
    format: str | None
    format_options: FormatOptions | None
    recipe: str | Path | Recipe | Mapping[str, Any] | None
    vocabulary: str | Path | None
    extend: str | Path | None
    train: Paths | None
    test: Paths | None
    validation: Paths | None

    # Placement
    engine: str | None
    device: str | None
    profile: str | Path | None
    workers: int | None
    memory_limit: int | str | None
    scratch: str | Path | None
    conf: Mapping[str, Any] | None
    cluster: Any

    # These win over the recipe's
    frequency_limit: int | str | None
    max_cardinality: int | str | None
    dense_log: bool | None
    dense_offset: float | None
    dense_missing: str | None
    split: str | Sequence[float] | None
    fit_on: str | None
    shuffle: bool | None
    seed: int | None
    max_rows: int | None
    on_bad_row: str | None
    max_bad_share: float | None
    label: ColumnList | None
    numerical: ColumnList | None
    categorical: ColumnList | None
    ignore: ColumnList | None
    num_numerical: int | None
    separator: str | None
    header: bool | None
    decimal: str | None
    pad_short_rows: bool | None
    quoting: str | None
    quoted_line_breaks: bool | None
    thousands: str | None
    missing: str | Sequence[str] | None
    signed_labels: bool | None


def with_options_listed(function: Function) -> Function:
    """Have `help()` list each keyword in place of `**options`, as editors do."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint.__forward_arg__)
        for name, hint in PrepareOptions.__annotations__.items()
    ]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    return function
