"""What `inspect` returns, and its two forms: text for a terminal, and one HTML file that runs no script."""

from __future__ import annotations

import json
import os
import textwrap
from dataclasses import asdict, dataclass

import jinja2

from clickprep.inspection.report import plots, tables
from clickprep.inspection.report.hugectr import as_python
from clickprep.inspection.report.model import Figures
from clickprep.inspection.text_tables import for_terminal, prose
from clickprep_core.errors import InputError, printable
from clickprep_core.location import local_path

REPORT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Report(Figures):
    """A dataset's figures. `str()` gives the text that `clickprep inspect` prints."""

    def __str__(self) -> str:
        return _as_text(self)

    def __repr__(self) -> str:
        return f"Report({self.path!r}, verdict={self.verdict!r})"

    def to_json(self) -> str:
        return json.dumps({"clickprep_format_version": REPORT_VERSION, **asdict(self)}, indent=1)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page. It replaces an earlier page, but no other kind of file."""
        target, page = local_path(path), _as_html(self)
        try:
            if target.is_file() and target.stat().st_size and target.suffix.lower() not in (".html", ".htm"):
                raise InputError(f"{target} exists and is not named .html; choose another name for the page")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(page, encoding="utf-8")
        except (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None


def _as_text(report: Figures) -> str:
    findings = (f"- {each}" for each in tables.findings(report))
    blocks = [[printable(report.path), f"  {tables.headline(report)}", *prose(*report.notes)]]
    blocks.append(["Verdict", *prose(report.verdict, *findings)])
    blocks += [table.lines() for table in tables.all_tables(report) if table.rows]
    if report.hugectr:
        code = textwrap.indent(as_python(report.hugectr), "  ")
        blocks.append(["HugeCTR", *prose(*report.hugectr.notes), code])
    if report.trainer:
        blocks.append(["Trainer", *(f"  {printable(line)}" for line in report.trainer)])
    return for_terminal(blocks)


def _as_html(report: Figures) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clickprep.inspection.report"),
        autoescape=True,
        finalize=_without_control_characters,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("page.html.jinja")
    return template.render(report=report, tables=tables, plots=plots, as_python=as_python)


def _without_control_characters(value: object) -> object:
    """Autoescape leaves them in. What a macro returns is markup, whose own values have been through here."""
    return value if hasattr(value, "__html__") else printable(value)
