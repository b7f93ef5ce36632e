"""A recipe's settings, each declared once: its type, its default and its flag.

`Recipe`, the keywords of `prepare` and the command line all follow from this. It imports no NumPy, so help is quick.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from clickprep_core.checks import ALLOW_HELP
from transcode.formats.registry import DEFAULT_FORMAT, FORMAT_NAMES

EVERYDAY, COLUMNS, SPLITS_AND_ORDER = "Everyday options", "Columns", "Splits and order"
VALUES, TEXT = "Ids and dense values", "Reading text"
CRITEO_LIMIT = 15
_FOUND = "as found"


@dataclass(frozen=True)
class Flag:
    """How a setting appears on the command line. Its type says what kind of flag it is."""

    heading: str
    help: str = ""
    metavar: str | None = None
    default: Any = None  # None means: work it out from the input
    shown_default: str | None = None  # in the help, where there is no plain default
    repeats: bool = False
    choices: Sequence[str] = ()
    aliases: tuple[str, ...] = ()
    name: str | None = None  # where it differs from the setting's


_Columns = Annotated[
    str | int | Sequence[str | int] | None, Meta(description="a list of column names or positions")
]
_Word = str | int | float
UnknownIds = Annotated[int, Meta(ge=0, le=2**30)]
_Mapping = dict[Any, Any] | None


class SharedSettings(TypedDict, total=False):
    """The settings that are also flags and keywords, which win over a recipe. None stands for the default."""

    frequency_limit: Annotated[
        int | str | None,
        Flag(
            EVERYDAY,
            "Keep tokens seen at least this often. 15,user_id:3 sets 3 for one column or field number.",
            "FL",
            default=CRITEO_LIMIT,
            shown_default=f"{CRITEO_LIMIT}; less for a small log of your own",
        ),
    ]
    format: Annotated[
        str | None,
        Flag(
            EVERYDAY,
            choices=FORMAT_NAMES,
            shown_default=f"{DEFAULT_FORMAT}, where its trainer can load the features",
        ),
    ]
    max_rows: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Flag(EVERYDAY, "A quick trial on the first rows of each day, N in all.", "N"),
    ]
    allow: Annotated[
        str | Sequence[str] | None,
        Meta(description="the name of a check, or a list of them"),
        Flag(EVERYDAY, ALLOW_HELP, "CHECK", repeats=True),
    ]

    label: Annotated[
        _Columns, Flag(COLUMNS, "A header name or a position from 0; or several.", "COLS", repeats=True)
    ]
    numerical: Annotated[
        _Columns,
        Flag(COLUMNS, "Dense columns: a comma list, with ranges such as 1-13.", "COLS", repeats=True),
    ]
    categorical: Annotated[
        _Columns, Flag(COLUMNS, "Token columns.", "COLS", shown_default="guessed", repeats=True)
    ]
    ignore: Annotated[
        _Columns, Flag(COLUMNS, "Columns to leave out. Repeated role flags add up.", "COLS", repeats=True)
    ]
    num_numerical: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Flag(COLUMNS, "The layout is: label, N dense columns, tokens.", "N"),
    ]
    signed_labels: Annotated[bool | None, Flag(COLUMNS, "Labels are -1 and 1.", shown_default=_FOUND)]

    split: Annotated[
        str | Sequence[float] | dict[str, Any] | None,
        Flag(
            SPLITS_AND_ORDER,
            "last-day, last-day-validation-first, none, shares such as 0.8,0.1,0.1, "
            "or as in a recipe: '{by: time}', '{random: [80, 10, 10]}'.",
            "RULE",
            shown_default="as files are named, or 0.8,0.1,0.1",
        ),
    ]
    shuffle: Annotated[bool | None, Flag(SPLITS_AND_ORDER, "Shuffle train.", default=True)]
    seed: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Flag(SPLITS_AND_ORDER, "Seeds the shuffle and any random split.", default=0),
    ]

    max_cardinality: Annotated[
        int | str | None, Flag(VALUES, "Cap each column's ids, id 0 included; written like FL.", "N")
    ]
    fit_on: Annotated[
        Literal["all", "train"] | None,
        Flag(VALUES, "Rows that tokens are counted over.", shown_default="train; for Criteo, all"),
    ]
    dense_log: Annotated[
        bool | None,
        Flag(
            VALUES,
            "Take ln(max(x + offset, 1)) of all dense columns.",
            default=True,
            shown_default="for Criteo, and for counts",
        ),
    ]
    dense_offset: Annotated[
        Annotated[float, Meta(gt=-1e15, lt=1e15, description="a number below 1e15")] | None,
        Flag(VALUES, default=3),
    ]
    dense_missing: Annotated[
        Literal["zero", "log-offset"] | None,
        Flag(VALUES, "What a missing dense value becomes.", default="zero"),
    ]

    separator: Annotated[
        str | None, Flag(TEXT, "Such as tab, spaces, :: or '\\x01'.", "TEXT", shown_default=_FOUND)
    ]
    header: Annotated[bool | None, Flag(TEXT, "Whether files name their columns.", shown_default=_FOUND)]
    quoting: Annotated[
        Literal["double", "backslash", "none"] | None,
        Flag(
            TEXT, "How a quoted field holds a quote; with none, quotes are plain text.", shown_default=_FOUND
        ),
    ]
    quoted_line_breaks: Annotated[
        bool | None,
        Flag(TEXT, "Quoted fields may span lines; one worker then reads each file.", shown_default=_FOUND),
    ]
    decimal: Annotated[str | None, Flag(TEXT, "The decimal mark.", choices=(".", ","), shown_default=_FOUND)]
    thousands: Annotated[str | None, Flag(TEXT, "The thousands mark.", "MARK", shown_default=_FOUND)]
    missing: Annotated[
        _Word | Sequence[_Word] | None,
        Meta(description="text, or a list of texts"),
        Flag(TEXT, "Stands for a missing number. Repeatable.", "TEXT", repeats=True),
    ]
    pad_short_rows: Annotated[
        bool | None, Flag(TEXT, "Fill in trailing tokens that an editor stripped.", shown_default=_FOUND)
    ]
    on_bad_row: Annotated[
        Literal["fail", "skip"] | None, Flag(TEXT, "Skipped rows are saved.", default="fail")
    ]
    max_bad_share: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Flag(TEXT, "Fail if a larger share of rows is skipped.", default=0.01),
    ]


class RecipeSettings(SharedSettings, total=False):
    """These settings exist only in a recipe. They are kept as docs/recipes.md writes them, and compiled later."""

    features: Annotated[_Mapping, Meta(description="a mapping such as {user_id: [vocab]}")]
    labels: Annotated[
        _Mapping | str | int | Sequence[str | int], Meta(description="a mapping such as {click: []}")
    ]
    vocabularies: _Mapping
    unknown: UnknownIds | None  # the default of every vocabulary
    weight: str | int | None
    carry: _Columns
    where: _Mapping
    time: Annotated[str | int | _Mapping, Meta(description="a column, or such as {column: ts, unit: ms}")]
    tables: Annotated[
        _Mapping, Meta(description="a mapping such as {items: {path: items.csv, key: item_id}}")
    ]
    logs: Annotated[str | None, Meta(description="a pattern of file names, such as ratings*")]
    negatives: Annotated[float, Meta(gt=0, le=1)] | None


def flag_in(annotation: Any) -> Flag | None:
    return next((each for each in getattr(annotation, "__metadata__", ()) if isinstance(each, Flag)), None)
