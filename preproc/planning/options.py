"""The keywords of `prepare`, each declared once. Each is the command's flag of the same name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar, get_type_hints

from preproc.engines.registry import ENGINES
from preproc.features.settings import EVERYDAY, SPLITS_AND_ORDER, Flag, SharedSettings
from transcode.formats.options import FormatOptions

if TYPE_CHECKING:
    from preproc.features.recipe import Recipe
else:
    Recipe = TypeVar("Recipe")  # the command line reads these annotations, and would wait for NumPy and Arrow

PLACEMENT = "Where it runs"


class ArrowStream(Protocol):
    """A table of pandas, Polars, DuckDB or Arrow, or a stream of batches."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Paths = str | Path | ArrowStream | Sequence[str | Path | ArrowStream]


Function = TypeVar("Function", bound=Callable[..., Any])


class PrepareOptions(SharedSettings, total=False):
    format_options: FormatOptions | None
    recipe: Annotated[
        str | Path | Recipe | Mapping[str, Any] | None,
        Flag(
            EVERYDAY,
            "A YAML file, or terabyte, kaggle, mlperf, criteo_x4, avazu_x4 or movielens. Flags win over it.",
            "NAME|FILE",
        ),
    ]
    tables: Annotated[
        Mapping[str, Paths] | None,
        Flag(
            EVERYDAY,
            "Another place for one of the recipe's tables. Repeatable.",
            "NAME=PATH",
            repeats=True,
            name="table",
        ),
    ]
    vocabulary: Annotated[
        str | Path | None, Flag(EVERYDAY, "Encode with this dataset's vocabulary and recipe.", "DATASET")
    ]
    extend: Annotated[
        str | Path | None, Flag(EVERYDAY, "The same, and give new tokens the next ids.", "DATASET")
    ]

    train: Annotated[
        Paths | None,
        Flag(SPLITS_AND_ORDER, "Logs for train, in place of INPUT. Repeatable.", "INPUT", repeats=True),
    ]
    test: Annotated[Paths | None, Flag(SPLITS_AND_ORDER, "Logs for test.", "INPUT", repeats=True)]
    validation: Annotated[Paths | None, Flag(SPLITS_AND_ORDER, "Logs for validation.", "INPUT", repeats=True)]

    engine: Annotated[str | None, Flag(PLACEMENT, choices=list(ENGINES), shown_default="local")]
    device: Annotated[str | None, Flag(PLACEMENT, choices=("cpu", "gpu"), shown_default="cpu")]
    workers: Annotated[int | None, Flag(PLACEMENT, shown_default="the usable cores")]
    memory_limit: Annotated[
        int | str | None, Flag(PLACEMENT, "Such as 2GB.", "SIZE", shown_default="half the usable memory")
    ]
    scratch: Annotated[
        str | Path | None,
        Flag(PLACEMENT, "For work in progress.", "DIR", shown_default="inside OUT, or for a URL in ~/.cache"),
    ]
    profile: Annotated[
        str | Path | None, Flag(PLACEMENT, "laptop, one-gpu, dgx-2, dgx-a100 or a YAML file.", "NAME|FILE")
    ]
    cluster: Annotated[
        Any, Flag(PLACEMENT, "Spark master or Dask scheduler.", "URL", aliases=("--master", "--scheduler"))
    ]
    conf: Annotated[
        Mapping[str, Any] | None, Flag(PLACEMENT, "An engine setting. Repeatable.", "KEY=VALUE", repeats=True)
    ]


def with_options_listed(function: Function) -> Function:
    """Have `help()` list each keyword in place of `**options`, as editors do."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in get_type_hints(PrepareOptions).items()
    ]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    return function
