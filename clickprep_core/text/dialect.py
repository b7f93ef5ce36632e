"""How a text file is written, and which of its columns are wanted."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from enum import IntEnum

from clickprep_core.errors import InputError

MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 4096
MISSING_WORDS = ("na", "n/a", "<na>", "nan", "null", "none", "\\n")  # in a number field, in any letter case
THOUSANDS_MARKS = (",", ".", " ", "'", "\u00a0", "\u202f", "\u2019")
SPACE_RUNS = " +"  # the separator of aligned text: any number of spaces
SEPARATOR_NAMES = {
    "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "spaces": SPACE_RUNS, "\\s+": SPACE_RUNS,
}  # fmt: skip
_ESCAPE = re.compile(r"\\(t|x[0-7][0-9a-fA-F]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[01][0-7]{2})")


def separator_of(typed: str) -> str:
    """Resolve a name such as `tab`, or escapes such as `\\t`, `\\x01`, `\\001` and `\\u0001`."""
    unescaped = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), typed)
    return SEPARATOR_NAMES.get(typed.lower(), unescaped)


@dataclass(frozen=True)
class TextOptions:
    """What a user may state about a file; whatever is None is worked out from the file."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    pad_short_rows: bool | None = None
    quoting: str | None = None
    quoted_line_breaks: bool | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.separator is not None and (not self.separator or set(self.separator) & set('"\r\n')):
            raise InputError(f"separator {self.separator!r}: must be text without quotes or line breaks")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal {self.decimal!r}: must be '.' or ','")
        if self.thousands not in (None, *(mark for mark in THOUSANDS_MARKS if mark != self.decimal)):
            raise InputError(
                f"thousands {self.thousands!r}: must be a comma, dot, space or apostrophe, and not the decimal mark"
            )
        if any("\n" in word for word in self.missing):
            raise InputError("missing: must be text without line breaks")


@dataclass(frozen=True)
class Clues:
    """What is known of a file's columns before it is read. Names are in lower case."""

    names: frozenset[str] = frozenset()  # that the user gave
    likely_names: frozenset[str] = frozenset()  # such as `label`
    labels: tuple[int, ...] = ()  # the likely positions of the labels
    widths: tuple[int, ...] = ()  # the likely numbers of columns
    expects_no_header: bool = False
    marks: tuple[str, str] | None = None  # decimal and thousands, unless the file's numbers show others
    reads_only_named: bool = False  # columns that are not among `names` play no part


class Padding(IntEnum):
    """Whether rows that lack trailing token fields are filled up."""

    OFF = 0
    FOUND = 1  # the sample looked trimmed, so a row that ends in the separator is a fault
    ASKED = 2


@dataclass(frozen=True)
class Dialect:
    separator: str
    fields: int
    header: tuple[str, ...] | None = None
    first_byte: int = 0  # of the rows, in the text as UTF-8: after any BOM, title and header
    first_line: int = 1
    encoding: str = "utf-8"
    cr_line_ends: bool = False
    decimal: str = "."
    padding: Padding = Padding.OFF
    quoting: str = "double"  # how a quoted field holds a quote: "double" or "backslash"; or "none"
    has_line_breaks: bool = False  # in quoted fields, so that a line's start need not be a row's
    thousands: str = ""  # may be implied by the decimal mark, though no sampled number has it
    missing: tuple[str, ...] = ()  # in a number field, besides MISSING_WORDS

    @property
    def can_be_cut(self) -> bool:
        """Whether reading an uncompressed file can start at any byte."""
        return self.encoding == "utf-8" and not self.cr_line_ends and not self.has_line_breaks

    def describe(self) -> str:
        traits = {
            f"{'spaces' if self.separator == SPACE_RUNS else repr(self.separator)} between fields": True,
            "a header" if self.header else "no header": True,
            "no quoting": self.quoting == "none",
            "backslashes before quotes": self.quoting == "backslash",
            "quoted line breaks": self.has_line_breaks,
        }
        return f"{self.encoding} text ({', '.join(trait for trait, holds in traits.items() if holds)})"


@dataclass(frozen=True)
class Columns:
    """Positions in the file, each in at most one role, in the order wanted. The rest are passed over."""

    labels: tuple[int, ...] = ()  # numbers, true, false, yes or no; never missing
    numbers: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    binary_labels: bool = True  # any label but 0 and 1 is a fault
    has_labels: bool = False  # some of `tokens` are labels, so a row of empty fields is a blank line
    signed_labels: tuple[int, ...] = ()  # those of the labels that are -1 or 1; they are read as 0 or 1


def encoding_of(data: bytes) -> str:
    """Name the codec: the one of the BOM, UTF-16 if every other byte is zero, and otherwise UTF-8."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"([^\0]\0){4}|(\0[^\0]){4}", data):
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"
