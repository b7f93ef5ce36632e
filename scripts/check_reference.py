"""Write the tables of docs/checks.md from the checks' own records. A test fails when the page is out of date."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clickprep_core.checks import CHECK_NAMES, Check
from preproc.checks import columns, files, results, rows
from transcode import checks, locate

PAGE = Path(__file__).parents[1] / "docs" / "checks.md"
RECORDS: list[Check[Any]] = [
    *files.FILE_CHECKS,
    *rows.NAME_CHECKS,
    *columns.COLUMN_CHECKS,
    *rows.SAMPLED_ROW_CHECKS,
    *rows.COUNTED_ROW_CHECKS,
    *results.RESULT_CHECKS,
    *checks.OUTPUT_CHECKS,
    *checks.CONVERSION_CHECKS,
    *locate.FILE_LIST_CHECKS,
]


def reference() -> str:
    """Give the page with its two tables written anew."""
    stops = _table(
        ("Name", "Fires when"),
        (
            (f"`{name}`" + ", also for Criteo" * each.stops_criteo, _when(each))
            for name in CHECK_NAMES
            for each in RECORDS
            if each.name == name
        ),
    )
    notices = _table(("Warns when",), ((_when(each),) for each in RECORDS if not each.name))
    page = PAGE.read_text("utf-8")
    page = re.sub(r"^\| Name \| Fires when.*\n(\|.*\n)*", lambda _: stops, page, flags=re.M)
    return re.sub(r"^\| Warns when.*\n(\|.*\n)*", lambda _: notices, page, flags=re.M)


def _when(check: Check[Any]) -> str:
    return " ".join((inspect.getdoc(check.test) or "").split()).removesuffix(".")


def _table(titles: tuple[str, ...], cells: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in own) for own in (titles, *cells)]
    return "".join(
        [f"| {lines[0]} |\n", "|---" * len(titles) + "|\n", *(f"| {line} |\n" for line in lines[1:])]
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
