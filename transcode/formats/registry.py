"""The formats, one record each. The command line reads this, so it imports no NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any


class Holds(Flag):
    """What a format may hold beyond one label of 0 or 1, float16 dense values and one id per slot."""

    NOTHING_MORE = 0
    SEVERAL_LABELS = auto()
    FLOAT_LABELS = auto()
    FLOAT32_DENSE = auto()
    FIXED_MULTI_HOT = auto()  # the same number of ids in every row
    RAGGED_MULTI_HOT = auto()
    WEIGHTS = auto()


@dataclass(frozen=True)
class Format:
    """What the rest of clickprep knows of a format. Refusals, flags and help are made from it."""

    name: str
    holds: Holds
    options: dict[str, Any] = field(default_factory=dict)  # the FormatOptions that apply, with defaults
    multi_hot_options: dict[str, Any] = field(default_factory=dict)  # other defaults, if a slot is multi-hot
    shares_files: bool = False  # parts are stretches of the same files, of records of one size
    narrows_ids: bool = False  # a slot's cardinality decides the type of its ids
    is_text: bool = False  # it has a dialect, and users may edit it
    has_metadata: bool = False  # a _metadata.json gives the rows of files and the roles of columns
    hugectr_reader: str | None = None  # its DataReaderType_t
    trainer: str | None = None  # who reads it; trainer_hints.py has a hint for each
    needed_features: tuple[str, ...] = ()  # the kinds of which its trainer needs one: dense, categorical
    halves_last_day: bool = False  # its trainer cuts test and validation apart by itself
    chunk_keys: tuple[str, ...] = ()  # keys of a chunk that the reader checks itself

    @property
    def chunk_type(self) -> str:
        """The format's name in a feature spec, and that of the module with its `Writer` and `Reader`."""
        return self.name.replace("-", "_")

    @property
    def dense_type(self) -> str:
        """The precision that dense values keep."""
        return "float32" if Holds.FLOAT32_DENSE in self.holds else "float16"

    @property
    def has_file_list(self) -> bool:
        return "path_prefix" in self.options


_FLOATS = Holds.SEVERAL_LABELS | Holds.FLOAT_LABELS | Holds.FLOAT32_DENSE
_LISTS = Holds.FIXED_MULTI_HOT | Holds.RAGGED_MULTI_HOT
_PART_FILES = {"part_files": None, "eval_part_files": None}
_LISTED_FILES = {"path_prefix": None, **_PART_FILES}

# fmt: off
FORMATS = {format.name: format for format in (
    Format("split-binary", Holds.NOTHING_MORE,
           shares_files=True, narrows_ids=True, trainer="NVIDIA's DLRM", needed_features=("dense",)),
    Format("norm", _FLOATS | _LISTS, {"checksum": True, "key_bits": 32, "slot_offsets": True, **_LISTED_FILES},
           hugectr_reader="Norm", trainer="HugeCTR", needed_features=("categorical",)),
    Format("raw", _FLOATS | Holds.FIXED_MULTI_HOT, {"raw_layout": "float", "key_bits": 32, "slot_offsets": False},
           multi_hot_options={"raw_layout": "int-label"}, shares_files=True,
           hugectr_reader="Raw", trainer="HugeCTR", needed_features=("categorical",)),
    Format("parquet", _FLOATS | _LISTS | Holds.WEIGHTS,
           {"key_bits": 64, **_LISTED_FILES}, has_metadata=True, hugectr_reader="Parquet", trainer="HugeCTR"),
    Format("csv", _FLOATS | Holds.WEIGHTS, _PART_FILES, is_text=True),
    Format("npy", Holds.FLOAT32_DENSE, {"multi_hot_sizes": None},
           shares_files=True, trainer="TorchRec", halves_last_day=True, chunk_keys=("rows",)),
    Format("tfrecord", Holds.FLOAT32_DENSE | _LISTS, _PART_FILES, trainer="TensorFlow Models"),
    Format("fuxictr", _FLOATS | _LISTS, _LISTED_FILES, trainer="FuxiCTR"),
)}
# fmt: on
FORMAT_NAMES = tuple(FORMATS)
RAW_LOG_FORMATS = ("criteo", "shop")  # what `synth` writes for `prepare` to read
DEFAULT_FORMAT = "split-binary"
ROOMY_FORMAT = "parquet"  # holds every kind of feature, and its readers require none


def format_of_chunk(chunk_type: str) -> Format | None:
    return FORMATS.get(chunk_type.lower().replace("_", "-"))


def formats_with_option(option: str) -> list[Format]:
    return [format for format in FORMATS.values() if option in format.options]


def suggest_formats(needed: Holds, instead_of: Format | None = None) -> str:
    """Word the advice that ends a refusal, such as "use norm or parquet"."""
    *others, last = (name for name, each in FORMATS.items() if needed in each.holds and each != instead_of)
    return f"use {', '.join(others)} or {last}" if others else f"use {last}"
