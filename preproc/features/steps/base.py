"""What a step is: a frozen record of its one argument, and a function over a block of values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Meta

from clickprep_core.errors import InputError
from preproc.features.moments import Moments
from preproc.logs.header import Column
from preproc.logs.python_values import column_of
from preproc.logs.values import Findings

# What `from` and a key take: one column, or those of a cross.
ColumnOrCross = Annotated[
    Column | Annotated[tuple[Column, ...], Meta(min_length=1, max_length=32)],
    Meta(description="a column's name or position, or a list of them"),
]


def as_tuple(written: Any) -> tuple[Any, ...]:
    """Where a recipe takes a list, it also takes a single item."""
    return tuple(written) if isinstance(written, list | tuple) else (written,)


class Operand(NamedTuple):
    """What a step needs besides its values: another column's numbers, the rows' times in seconds, or a table."""

    kind: Literal["number", "time", "table"]
    name: Column = ""


ROW_TIME = Operand("time")


def columns_among(operands: Iterable[Operand]) -> list[Column]:
    return [operand.name for operand in operands if operand.kind == "number"]


class Kind(Enum):
    """What passes from step to step. A list may hold missing items, but is never missing itself."""

    COLUMN = "a column"  # any Arrow array, as it was read
    TOKEN = "a token"  # Arrow strings, null if missing
    LIST = "a list"  # Arrow lists of strings
    NUMBER = "a number"  # float64, NaN if missing
    NUMBER_LIST = "a list of numbers"  # Arrow lists of such numbers
    VECTOR = "a vector"  # Arrow lists of float32, all of one size
    ID = "an id"  # int32
    ID_LIST = "a list of ids"  # Arrow lists of int32
    LABEL = "a label"  # float64, 0 or 1


LIST_OF = {
    Kind.TOKEN: Kind.LIST,
    Kind.NUMBER: Kind.NUMBER_LIST,
    Kind.LABEL: Kind.NUMBER_LIST,
    Kind.ID: Kind.ID_LIST,
}


@dataclass(frozen=True)
class Step:
    """A step's one positional field is its argument in a recipe. The compiler sets any keyword-only fields."""

    name: ClassVar[str] = ""  # in a recipe; a step that is only implied has none
    is_keyed: ClassVar[bool] = False  # it needs other rows, and so has no `apply`

    @property
    def kinds(self) -> Mapping[Kind, Kind]:
        """The kind that it gives, by the kind that it takes."""
        return {Kind.NUMBER: Kind.NUMBER}

    @property
    def operands(self) -> tuple[Operand, ...]:
        """What it needs besides its values. `apply` finds them in `findings.operands`."""
        return ()

    @property
    def named_columns(self) -> Sequence[Column]:
        """The columns that its argument names."""
        return columns_among(self.operands)

    @property
    def parts(self) -> tuple[Step, ...]:
        """The plain steps that it stands for, as a recipe has them."""
        return (self,)

    def apply(self, values: Any, findings: Findings) -> Any:
        """Return new values, and leave `values` as they are."""
        raise NotImplementedError

    def apply_one(self, value: Any, findings: Findings) -> Any:
        """Do as `apply` does, for one row's Python value: a token is text or None, and a list is a list.

        A bad value raises InputError, and `findings` stays as it is, so that threads can share it. An override
        is only a faster way to the same result, and hands all but plain values to this one.
        """
        own = findings.apart()
        if Kind.COLUMN in self.kinds:
            result = self.apply(column_of([value]), own)
        elif Kind.NUMBER in self.kinds and isinstance(value, float):
            result = self.apply(np.array([value]), own)
        elif not isinstance(value, list):
            result = self.apply(pa.array([value], pa.string()), own)
        else:
            has_numbers = Kind.LIST not in self.kinds or float in map(type, value)
            item = pa.int32() if Kind.ID_LIST in self.kinds else pa.float64() if has_numbers else pa.string()
            result = self.apply(pa.array([value], pa.list_(item)), own)
        if own.faults:
            raise InputError(own.faults[0])
        return result[0].item() if isinstance(result, np.ndarray) else result[0].as_py()

    @property
    def needs_fitting(self) -> bool:
        """Whether it needs statistics of the rows. `fitted` then gives the step that takes its place."""
        return False

    def wanted_ranks(self, count: int) -> Sequence[int]:
        """The sorted positions, among `count` fitted values, whose values `fitted` needs."""
        return ()

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        return self
