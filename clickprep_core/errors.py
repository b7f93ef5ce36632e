"""The errors that users see, and pieces of their messages. They are in the lowest layer, so all can raise them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

_MOST_NAMED = 8


class ClickprepError(Exception):
    """A failure whose message is the whole story: the command line prints it and exits with 1."""


class InputError(ClickprepError, ValueError):
    """Bad input or bad usage, with its place and cause: the command line exits with 2."""


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Start the message of any InputError from the body with `place`, such as a file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def plural(count: int, noun: str) -> str:
    """Such as "1 file" and "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def percentage(share: float | None) -> str:
    """Only exactly 0 and 1 show as 0% and 100%."""
    if share is None:
        return ""
    if 0 < share < 5e-5:
        return "<0.01%"
    return ">99.99%" if 1 - 5e-5 <= share < 1 else f"{share:.2%}"


def first_few(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def printable(text: object) -> str:
    """Escape control characters, which a terminal would obey, and invisible ones."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"{module} is not installed; it comes with clickprep's extra `{extra}` "
                f"(in a checkout: pip install '.[{extra}]')"
            )


def column_title(column: object) -> str:
    """Name a column in a message. A number is its position."""
    return f"column {column}" if isinstance(column, int) else str(column)


def column_place(position: int, names: Sequence[str] | None) -> str:
    """Name a file's column in a message about a row, such as "column 3 (price)"."""
    return f"column {position} ({names[position]})" if names else f"column {position}"
