"""Tables and paragraphs for a terminal."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Sequence

from clickprep_core.errors import printable

_WIDTH = 100


class Table:
    """Its first `text_columns` hold text, and the others numbers. Columns that are empty are left out."""

    def __init__(
        self,
        title: str,
        caption: str,
        header: list[str],
        rows: list[list[str]],
        text_columns: int,
        marked_rows: Sequence[int] = (),  # which the page highlights
    ) -> None:
        kept = [at for at in range(len(header)) if any(row[at] for row in rows)]
        self.title, self.caption, self.marked_rows = printable(title), printable(caption.strip()), marked_rows
        self.header, *self.rows = ([printable(row[at]) for at in kept] for row in (header, *rows))
        self.text_columns = sum(at < text_columns for at in kept)

    def lines(self) -> list[str]:
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [self.title, *prose(self.caption)]
        for row in rows:
            cells = (
                f"{cell:{'<' if at < self.text_columns else '>'}{widths[at]}}" for at, cell in enumerate(row)
            )
            lines.append(f"  {'  '.join(cells)}".rstrip())
        return lines


def prose(*paragraphs: str) -> list[str]:
    style = textwrap.TextWrapper(_WIDTH, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in style.wrap(printable(paragraph))]


def for_terminal(blocks: Iterable[list[str]]) -> str:
    """Join blocks of lines. A terminal that lacks a token's characters gets escapes, not an error."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "\n\n".join(map("\n".join, blocks)).encode(encoding, "backslashreplace").decode(encoding)
