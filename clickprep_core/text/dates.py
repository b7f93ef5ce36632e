"""Dates and times in a column of text. Arrow's own strptime would take February 30 for a day in March."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.errors import InputError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_EPOCH = {"year": 1970, "month": 1, "day": 1}  # for what a format leaves out
_DIRECTIVES = {
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<short_year>\d\d)",
    "%m": r"(?P<month>\d\d?)",
    "%b": f"(?P<month_name>{'|'.join(_MONTHS)})[a-z]*",
    "%d": r"(?P<day>\d\d?)",
    "%a": "[a-z]+",
    "%H": r"(?P<hour>\d\d?)",
    "%I": r"(?P<clock_hour>0?[1-9]|1[0-2])",
    "%p": "(?P<half>[ap])m",
    "%M": r"(?P<minute>\d\d?)",
    "%S": r"(?P<second>\d\d?)",
    "%f": r"(?P<fraction>\d{1,6})\d*",
    "%z": r"(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)",
    "%Z": "[a-z]{2,5}",  # as in strptime, a zone's name changes nothing
    "%%": "%",
}
_DIRECTIVES |= {"%B": _DIRECTIVES["%b"], "%A": _DIRECTIVES["%a"]}
ISO_8601 = re.sub(
    "%.", lambda match: _DIRECTIVES[match[0]], "^%Y[-/]%m[-/]%d(?:[t ]%H(?::%M(?::%S(?:[.,]%f)?)?)? ?%z?)?$"
)


def pattern_of(format: str) -> str:
    """The regular expression for a format as strptime takes it."""
    directives = re.findall("%.?", format)
    for directive in directives:
        if directive not in _DIRECTIVES or (directives.count(directive) > 1 and directive != "%%"):
            raise InputError(f"format: {directive} is repeated, or not one of {' '.join(_DIRECTIVES)}")
    if "(?P" not in "".join(map(_DIRECTIVES.__getitem__, directives)):
        raise InputError(f'format: {format!r} names no part of a time; write it like "%Y-%m-%d %H:%M"')
    pieces = (_DIRECTIVES.get(piece) or re.escape(piece.lower()) for piece in re.split("(%.)", format))
    return f"^{''.join(pieces)}$"


def parse_dates(text: pa.Array, pattern: str) -> NDArray[np.float64]:
    """Seconds since 1970; infinity where the text is missing, does not match, or names no real time."""
    if len(text) == 0:
        return np.empty(0)
    encoded = pc.dictionary_encode(pc.fill_null(text, ""))  # logs repeat their times
    found = pc.extract_regex(pc.ascii_lower(encoded.dictionary), pattern)
    groups = {
        field.name: pc.fill_null(own, "") for field, own in zip(found.type, found.flatten(), strict=True)
    }
    absent = pa.repeat("", len(found))

    def number(name: str) -> NDArray[Any]:
        return to_numpy(pc.ascii_lpad(groups.get(name, absent), 1, "0").cast(pa.int64()))

    def is_equal(name: str, value: str) -> NDArray[Any]:
        return np.array(pc.equal(groups.get(name, absent), value), bool)

    year, month, day = (number(n) if n in groups else first for n, first in _EPOCH.items())
    if "short_year" in groups:
        year = 1969 + (number("short_year") - 69) % 100
    if "month_name" in groups:
        month = 1 + to_numpy(pc.fill_null(pc.index_in(groups["month_name"], pa.array(_MONTHS)), 0))
    hour = number("hour") + number("clock_hour") % 12 + np.where(is_equal("half", "p"), 12, 0)
    minute, second = number("minute"), number("second")
    months = np.full(len(found), 12 * (year - 1970) + month - 1).astype("M8[M]")
    first_day, next_first_day = ((months + n).astype("M8[D]").astype(np.int64) for n in (0, 1))
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_first_day - first_day)
    is_real &= np.array(found.is_valid(), bool) & (hour < 24) & (minute < 60) & (second < 60)
    ahead = np.where(is_equal("sign", "-"), -1, 1) * (60 * number("zone_hour") + number("zone_minute"))
    whole = (((first_day + day - 1) * 24 + hour) * 60 + minute - ahead) * 60 + second
    micros = to_numpy(pc.ascii_rpad(groups.get("fraction", absent), 6, "0").cast(pa.int64()))
    seconds = np.where(is_real, (whole * 1_000_000 + micros) / 1e6, np.inf)
    return np.asarray(seconds[to_numpy(encoded.indices)])
