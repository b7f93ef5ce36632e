"""The options of the formats, and those that describe data which others wrote.

The command line reads this, so it imports no NumPy.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

from clickprep_core.errors import InputError
from clickprep_core.settings import check_fields, flag_of
from transcode.fingerprint import Spelled, if_set, spelled
from transcode.formats.registry import FORMAT_NAMES, FORMATS, formats_with_option

KeyBits = Literal[32, 64]
RawLayout = Literal["float", "int-label", "int"]
_Count = Annotated[int, Meta(gt=0)]
_Sizes = Annotated[
    Sequence[Annotated[int, Meta(ge=1, le=1 << 16)]],
    Meta(min_length=1, description="a number from 1 to 65,536 for each categorical feature"),
]
# The ids per row of each of Criteo's features in MLPerf's DLRM-DCNv2.
MLPERF_MULTI_HOT_SIZES = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
ROLES = ("label", "numerical", "categorical", "ignore")
TEXT_OPTIONS = ("separator", "header", "decimal")
RECORD_OPTIONS = ("key_bits", "raw_layout", "slot_offsets")  # FormatOptions has these too
_LISTS = (*ROLES, "slot_sizes", "nnz")  # one value stands for a list of one

_Width = Annotated[int, Meta(ge=0, le=2**20)]
_Positive = Annotated[int, Meta(ge=1, le=2**20)]
_Cardinality = Annotated[int, Meta(ge=1, le=2**63 - 2)]


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    """How a format lays out its files. None leaves a choice to the format."""

    checksum: bool | None = None  # frame each record with its length and a check byte
    key_bits: KeyBits | None = None
    raw_layout: RawLayout | None = None  # int-label has float dense values
    slot_offsets: bool | None = None  # add to each id the sizes of the slots before its own
    path_prefix: Annotated[str, Meta(min_length=1, description="a path")] | None = None  # in file lists
    part_files: _Count | None = None  # files per split
    eval_part_files: _Count | None = None  # the same for the splits other than train, if it differs
    multi_hot_sizes: _Sizes | Literal["mlperf"] | None = None  # ids per row in npy's multi-hot files

    def __post_init__(self) -> None:
        for name, value in self.as_dict().items():
            object.__setattr__(self, name, _as_builtin(value))
        if self.multi_hot_sizes == "mlperf":
            object.__setattr__(self, "multi_hot_sizes", MLPERF_MULTI_HOT_SIZES)
        check_fields(self, flag_of)
        if self.path_prefix and not self.path_prefix.isprintable():
            raise InputError(f"--path-prefix: expected a path, found {self.path_prefix!r}")

    def as_dict(self) -> dict[str, Any]:
        """The options that are set; `FormatOptions(**these)` gives them back."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def listed_folder(self, format: str, output: object) -> str | None:
        """What file lists call the dataset's folder or URL; None for a format that has none."""
        return (self.path_prefix or str(output)) if FORMATS[format].has_file_list else None

    def resolved(self, format: str, *, is_multi_hot: bool = False) -> FormatOptions:
        """Fill in the defaults of `format`, and refuse an option that does not apply to it."""
        if format not in FORMATS:
            raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMAT_NAMES)}")
        defaults = FORMATS[format].options | (FORMATS[format].multi_hot_options if is_multi_hot else {})
        for name in self.as_dict():
            if name not in defaults:
                others = ", ".join(each.name for each in formats_with_option(name))
                raise InputError(f"{flag_of(name)} does not apply to {format}, only to {others}")
        return FormatOptions(**(defaults | self.as_dict()))


def _as_builtin(value: Any) -> Any:
    """Convert paths to text, NumPy's numbers to Python's, and collections to tuples."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return tuple(map(_as_builtin, value))
    return value


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How to read a dataset. Whatever is None comes from the dataset itself."""

    label: Sequence[str] | None = None  # a spec's channels, by role
    numerical: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    separator: str | None = None  # CSV
    header: bool | None = None
    decimal: str | None = None
    slot_sizes: Sequence[_Cardinality] | None = None  # Norm, Raw and Parquet without a spec
    key_bits: KeyBits | None = None  # Norm and Raw without a spec
    slot_offsets: bool | None = None
    raw_layout: RawLayout | None = None  # Raw without a spec
    label_dim: _Positive | None = None
    dense_dim: _Width | None = None
    num_slots: _Width | None = None
    nnz: Sequence[_Positive] | None = None  # keys per slot

    def __post_init__(self) -> None:
        for name, given in self.given().items():
            value = _as_builtin(given)
            is_single = name in _LISTS and not isinstance(value, tuple)
            object.__setattr__(self, name, (value,) if is_single else value)
        check_fields(self, _flag)

    def given(self, names: Collection[str] | None = None) -> dict[str, Any]:
        """Pick the options that are set, among `names` or else among all."""
        asked = vars(self) if names is None else names
        return {name: value for name in asked if (value := getattr(self, name)) is not None}

    def allow_only(self, names: Collection[str], what: str) -> None:
        for name in self.given():
            if name not in names:
                raise InputError(f"{_flag(name)} does not apply to {what}")


def keyword_of(name: str) -> str:
    """Name a field for the command line, where the output's options have taken some of the names."""
    return f"input_{name}" if name in RECORD_OPTIONS else name


def _flag(name: str) -> str:
    return flag_of(keyword_of(name))


def spelled_options(options: FormatOptions) -> Spelled:
    return spelled(
        "FormatOptions",
        checksum=options.checksum,
        key_bits=options.key_bits,
        raw_layout=options.raw_layout,
        slot_offsets=options.slot_offsets,
        path_prefix=options.path_prefix,
        part_files=options.part_files,
        eval_part_files=options.eval_part_files,
        **if_set(multi_hot_sizes=options.multi_hot_sizes),
    )
