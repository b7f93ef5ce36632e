"""Guessing from a sample how a file is written: its separator, quotes, header, line ends and number marks."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.text.dialect import (
    MISSING_WORDS,
    SEPARATOR_NAMES,
    SPACE_RUNS,
    THOUSANDS_MARKS,
    Clues,
    TextOptions,
)
from clickprep_core.text.fields import (
    count_fields,
    count_quoted,
    count_stray_quotes,
    join_rows,
    leaves_quote_open,
    split_line,
)

_USUAL = ("\t", ",", ";", "|", "\x01")
_RARE = ("::", " ")  # also common inside fields, so they must fit every row
_LABEL = re.compile(r"[+-]?[01]([.,]0*)?(e\+0+)?|true|false|yes|no", re.IGNORECASE)
MOST_TITLE_LINES = 20
_MOSTLY = 0.8
_ANSWERS = ("yes", "no")
_VALUE = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|true|false", re.IGNORECASE)
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_FORMATS = {
    "libffm": re.compile(rf"{_NUMBER}[ \t]+(?:\w+:\w+:{_NUMBER}(?: +|$))+"),
    "libfm or libsvm": re.compile(rf"{_NUMBER}[ \t]+(?:qid:\d+ +)?(?:\d+:{_NUMBER}(?: +|$))+(?:#.*)?"),
    "slot": re.compile(rf"(?:[\w-]+[ \t]+){{0,2}}(?:\w+:{_NUMBER}(?: +|$)){{2,}}"),
    "Vowpal Wabbit": re.compile(rf"(?:{_NUMBER} +){{1,3}}(?:'\S* ?)?\|(?:\w+ +| )[^|\s]+ [^|\s].*"),
}
OTHER_MARK = {".": ",", ",": "."}


class _Merit(NamedTuple):
    """What speaks for a separator, weightiest first."""

    names: int  # how many known names the header would hold
    has_known_width: bool
    splits: bool
    has_labels: bool  # where they are expected
    is_usual: bool
    with_value: float  # the share of rows that hold a number
    regular: float  # the share of rows that have the commonest width
    fits_first_line: bool
    is_control: bool  # a tab is hardly ever part of a field


def find_separator(name: str, lines: Sequence[str], stated: str | None, clues: Clues) -> str:
    """Find the separator, or check the stated one. `lines` are not blank."""
    if clues.widths == (1,):
        return stated or ","
    if stated is not None:
        _require_splitting(name, lines, stated, clues)
        return _as_written(stated, lines) if stated == " " else stated
    best = _best_separators(lines, clues)
    if len(best) > 1:
        raise InputError(
            f"{name}: {best[0]!r} and {best[1]!r} split the rows equally well; "
            f"pass {_flag(best[0])} or {_flag(best[1])}"
        )
    return best[0] if best else ","


def _best_separators(lines: Sequence[str], clues: Clues) -> list[str]:
    present = [_as_written(mark, lines) for mark in _USUAL + _RARE if any(mark in line for line in lines)]
    if len(present) == 1 and present[0] in _USUAL:
        return present
    all_merits = ((mark, _merit(mark, lines, clues)) for mark in present)
    merits = {mark: merit for mark, merit in all_merits if _is_convincing(mark, merit, lines, clues)}
    best = [mark for mark, merit in merits.items() if merit == max(merits.values())]
    return best if best and merits[best[0]].splits else best[:1]


def _is_convincing(separator: str, merit: _Merit, lines: Sequence[str], clues: Clues) -> bool:
    if merit.is_usual:
        return True
    if count_fields(lines[-1], separator, "double") == 2 and not (merit.has_labels or merit.names):
        return False  # more likely one column of tokens such as "phone 12"
    is_explained = merit.has_known_width if clues.widths else merit.with_value > 0.5
    return merit.splits and merit.regular >= _MOSTLY and (is_explained or merit.names > 0)


def _merit(separator: str, lines: Sequence[str], clues: Clues) -> _Merit:
    quoting = _find_escape(lines, separator)
    rows = [split_line(row, separator, quoting) for row in join_rows(lines, separator, quoting)]
    width = commonest([len(row) for row in rows[::-1]])
    tops = [row for row in rows[:MOST_TITLE_LINES] if len(row) - width in (0, 1)]
    known = clues.names | clues.likely_names
    labels = [row[at] for row in rows for at in clues.labels if at < len(row)]
    return _Merit(
        names=max((len({without_hash(cell).lower() for cell in row} & known) for row in tops), default=0),
        has_known_width=width in clues.widths,
        splits=width > 1,
        has_labels=2 * sum(bool(_LABEL.fullmatch(label)) for label in labels) > len(rows),
        is_usual=separator in (*_USUAL, "||"),
        with_value=round(sum(any(map(is_value, row)) for row in rows) / len(rows), 1),
        regular=round(sum(len(row) == width for row in rows) / len(rows), 1),
        fits_first_line=len(rows[0]) == width,
        is_control=separator < " ",
    )


def _as_written(separator: str, lines: Sequence[str]) -> str:
    """Tell a repeated separator from one with empty fields between."""
    if separator == "|" and all(line.count("|") == 2 * line.count("||") >= 6 for line in lines):
        return "||"
    rows = [line for line in lines if not line.startswith("#")]
    if separator != " " or not any("  " in row or row.startswith(" ") for row in rows):
        return separator
    by_one, by_runs = ([count_fields(row, mark, "double") for row in rows] for mark in (" ", SPACE_RUNS))
    alike_by_one, alike_by_runs = (widths.count(commonest(widths)) for widths in (by_one, by_runs))
    is_all_runs = not any(re.search("[^ ] [^ ]", row) for row in rows) and min(by_runs) > 2
    is_indented = all(row.startswith(" ") for row in rows)
    if alike_by_runs > alike_by_one or (alike_by_runs == alike_by_one and (is_all_runs or is_indented)):
        return SPACE_RUNS
    return separator


def _require_splitting(name: str, lines: Sequence[str], stated: str, clues: Clues) -> None:
    """Refuse a stated separator if another is plainly right. For example, a shell makes `t` of an unquoted `\\t`."""
    is_frequent = 2 * sum(count_fields(line, stated, "none") > 1 for line in lines) > len(lines)
    if 1 in clues.widths or (is_frequent and not stated.isalnum()):
        return
    own = _merit(stated, lines, clues)._replace(is_usual=True)
    for better in _best_separators(lines, clues):
        if (merit := _merit(better, lines, clues)).splits and merit > own:
            raise InputError(
                f"{name}: the separator {stated!r} does not split the rows; pass {_flag(better)}"
            )


def _flag(separator: str) -> str:
    names = [name for name, mark in SEPARATOR_NAMES.items() if mark == separator]
    return f"--separator {names[0] if names else shlex.quote(separator.encode('unicode_escape').decode())}"


def _find_escape(lines: Sequence[str], separator: str) -> str:
    """Choose between doubled quotes and backslashes: the right one leaves fewer quotes astray."""
    telling = [line for line in lines if '\\"' in line]
    double, backslash = (
        sum(count_stray_quotes(line, separator, quoting) for line in telling)
        for quoting in ("double", "backslash")
    )
    return "backslash" if backslash < double else "double"


def find_quoting(name: str, lines: Sequence[str], separator: str, options: TextOptions) -> tuple[str, bool]:
    """Find the quoting, and whether quoted fields hold line breaks."""
    quoting = options.quoting or _find_escape(lines, separator)
    if quoting == "none" or options.quoted_line_breaks is not None:
        return quoting, quoting != "none" and bool(options.quoted_line_breaks)
    opening = [line for line in lines if leaves_quote_open(line, separator, quoting)]
    if not opening:
        return quoting, False
    rows = [row for row in join_rows(lines, separator, quoting) if row.strip(" ")]
    width = commonest([count_fields(row, separator, quoting) for row in rows])
    joined = [row for row in rows if "\n" in row and count_fields(row, separator, quoting) == width]
    if options.quoting is not None:
        return quoting, bool(joined)

    def are_rows(own: Sequence[str]) -> bool:
        return all(count_fields(line, separator, "none") == width for line in own)

    if joined and width > 1 and all(are_rows(row.split("\n")) for row in joined):
        start = joined[0].partition("\n")[0]
        raise InputError(
            f"{name}: the line {start[:60]!r} opens a quote that a later line closes, yet each line is a whole "
            "row; pass --quoting none if quotes are plain text, or --quoting double if the field has line breaks"
        )
    # Files with tabs are often written with no quoting at all. With commas, an open quote is probably damage.
    is_unquoted = separator < " " and not any(count_quoted(line, separator, quoting) for line in lines)
    return "none" if is_unquoted and not joined and are_rows(opening) else quoting, bool(joined)


def commonest(widths: Sequence[int]) -> int:
    return Counter(widths).most_common(1)[0][0]


def is_value(field: str) -> bool:
    return bool(_VALUE.fullmatch(field)) or field.lower() in _ANSWERS


def without_hash(name: str) -> str:
    """Drop the mark that makes a comment of a header, as `numpy.savetxt` writes it."""
    return name[1:].lstrip(" ") if name.startswith("#") else name


def find_header(rows: Sequence[list[str]], stated: bool | None, clues: Clues) -> int | None:
    """Find the header's index among the first rows. Only title lines may stand above it."""
    if stated is False:
        return None
    width = commonest([len(row) for row in rows if any(row)][-30:] or [1])
    for index, row in enumerate(rows[:MOST_TITLE_LINES]):
        if len(row) >= width and _is_header(row, rows[index + 1 :], clues):
            return index
        # In a single column every token would pass for a title, so only a known name can follow one.
        if not _is_title(row, width) or (width == 1 and not clues.names and stated is None):
            is_short_header = index == 0 and len(row) > 2 and _is_header(row, rows[1:], clues)
            return index if stated or is_short_header else None
    return 0 if stated else None


def _is_header(row: list[str], below: Sequence[list[str]], clues: Clues) -> bool:
    # An index column has no name, nor has what follows a trailing separator.
    named = {at: name for at, name in enumerate(row) if name or 0 < at < len(row) - 1}
    if not named or not all(named.values()) or (len(named) == 1 and len(row) > 2):
        return False
    lowered = {at: without_hash(name).lower() for at, name in named.items()}
    if 2 * sum(name in clues.names for name in lowered.values()) > len(named):
        return True
    if len(named) >= 8 and list(named.values()) == [str(position) for position in range(len(named))]:
        return True  # what pandas writes for unnamed columns
    rows = [other for other in below if other != row]  # joined files repeat their header
    columns = {at: [other[at] for other in rows if at < len(other)] for at in named}
    values = {at: _share_of_values(column) for at, column in columns.items()}
    recurring = [at for at, name in named.items() if name in columns[at]]
    known = [at for at in named if lowered[at] in clues.names | clues.likely_names and at not in recurring]
    if any(values[at] >= _MOSTLY and not is_value(named[at]) for at in known):
        return True
    if any(_is_like_its_column(name, columns[at]) for at, name in named.items()):
        return False
    if not below or 2 * len({lowered[at] for at in known} & clues.names) > len(clues.names):
        return True
    if 2 * len(recurring) >= len(named):
        return False
    has_index = not row[0] and len(rows) > 2 and all(other[0] == str(n) for n, other in enumerate(rows))
    most = max(values.values())
    return has_index or most >= _MOSTLY or (most > 0 and not clues.expects_no_header)


def _is_like_its_column(name: str, column: Sequence[str]) -> bool:
    if name.lower() in _ANSWERS:  # `No` also heads row numbers
        return any(field.lower() in _ANSWERS for field in column)
    return bool(_VALUE.fullmatch(name)) or name.lower() in MISSING_WORDS


def _share_of_values(column: Sequence[str]) -> float:
    present = [field for field in column if field and field.lower() not in MISSING_WORDS]
    return sum(map(is_value, present)) / max(len(present), 1)


def _is_title(row: list[str], width: int) -> bool:
    filled = [field for field in row if field]
    if not filled or filled[0].startswith("#"):
        return True
    return not _VALUE.fullmatch(filled[0]) and len(filled) <= max(1, width // 2)


def looks_trimmed(
    lines: Sequence[str], widths: Sequence[int], separator: str, width: int, is_width_known: bool
) -> bool:
    """Tell stripped trailing separators, which leave short rows all through a file, from damage."""
    if any(line.endswith(separator) for line in lines):
        return False
    stretches = 4 if len(widths) >= 100 else 2
    short = [index * stretches // len(widths) for index, found in enumerate(widths) if found < width]
    # Without this, one row with too many fields would make all the others look short.
    is_width_real = is_width_known or widths.count(width) >= max(2, len(widths) / 100)
    return is_width_real and len(set(short)) == stretches and len(short) >= len(widths) / 100


def refuse_sparse_text(name: str, lines: Sequence[str], separator: str | None) -> None:
    """Refuse formats such as libsvm, unless the user gave the separator and all rows' items line up as columns."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    form = next((form for form, pattern in _FORMATS.items() if _is_in_form(lines, pattern)), None)
    if form is None or separator not in (None, " ", "\t"):
        return
    rows = [line.split() for line in lines]
    if form == "libfm or libsvm":  # its keys are the tokens themselves
        is_aligned = len(set(map(len, rows))) == 1
    else:
        is_aligned = len({tuple(item.partition(":")[0] for item in row if ":" in item) for row in rows}) == 1
    if is_aligned and separator == " ":
        log.warning(
            f"{name}: looks like {form} text; each item is read as one token, by its place in the row"
        )
    elif not (is_aligned and "\t" in lines[0]):
        raise InputError(
            f"{name}:1: is {form} text, whose items are not columns; "
            "convert it to CSV or Parquet with a column for each field"
        )


def _is_in_form(lines: Sequence[str], pattern: re.Pattern[str]) -> bool:
    # Tabs between items count only with values of 1, as columns of times look much the same.
    spaced = [line.replace(":1\t", ":1 ").strip() for line in lines]
    matching = [line for line in spaced if pattern.fullmatch(line)]
    return len(matching) >= _MOSTLY * len(lines) and any(len(line.split()) > 2 for line in matching)


class AmbiguousNumberError(Exception):
    """A sampled number, which is the argument, reads both as a decimal and with a thousands mark."""


def grouped_pattern(thousands: str, decimal: str) -> str:
    """Make the pattern of a number with thousands marks, for Python and Arrow."""
    return rf"[+-]?[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+([{decimal}][0-9]*)?"


def thousands_mark_of(value: str, decimal: str) -> str | None:
    marks = (mark for mark in THOUSANDS_MARKS if mark in value and mark != decimal)
    return next((mark for mark in marks if re.fullmatch(grouped_pattern(mark, decimal), value)), None)


def find_marks(
    fields: Iterable[str], options: TextOptions, allows_commas: bool, usual: tuple[str, str] | None = None
) -> tuple[str, str]:
    """Find the decimal mark and, if that is certain, the thousands mark.

    Where commas separate fields and nothing is quoted, pass `allows_commas=False`: a dot is then a decimal point.
    `usual` is returned if the numbers do not settle the decimal mark.
    """
    values = [value for value in dict.fromkeys(fields) if value not in options.missing]
    marked = [value for value in values if "." in value or "," in value]
    readable = {mark: {value for value in marked if _is_number(value, mark)} for mark in ".,"}
    only = {mark: readable[mark] - readable[OTHER_MARK[mark]] for mark in ".,"}
    decimal = options.decimal or OTHER_MARK.get(options.thousands or "")
    is_certain = bool(decimal or only["."] or only[","])
    if usual and not is_certain:
        return usual
    if allows_commas and not is_certain:
        _require_unambiguous([value for value in marked if value in readable["."]], values)
    decimal = decimal or ("," if len(only[","]) > len(only["."]) else ".")
    if options.thousands or only[OTHER_MARK[decimal]]:  # where both are decimal marks, neither groups digits
        return decimal, options.thousands or ""
    grouped = (thousands_mark_of(value, decimal) for value in values if len(value) > 4)
    return decimal, next(filter(None, grouped), OTHER_MARK[decimal] if is_certain else "")


def _is_number(value: str, decimal: str) -> bool:
    is_plain = re.fullmatch(rf"[+-]?\d*[{decimal}]\d+([eE][+-]?\d+)?", value)
    return bool(is_plain or thousands_mark_of(value, decimal))


def _require_unambiguous(either: list[str], values: list[str]) -> None:
    integers = [value.lstrip("-") for value in values if value.lstrip("-").isdigit()]
    # Whole numbers below 1000 beside nothing but 1.234 and its like: the dot may group thousands.
    doubts_dots = bool(integers) and max(map(len, integers)) <= 3
    for value in either:
        if "," in value or doubts_dots:
            raise AmbiguousNumberError(value)
