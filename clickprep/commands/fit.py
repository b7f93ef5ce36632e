"""`clickprep fit`, which takes the options of `prepare`, except those that are about writing rows."""

from __future__ import annotations

import time
from typing import Any

import click

from clickprep.commands import prepare
from clickprep.commands.flags import CommandWithHeadings
from clickprep_core.process import dedicate_process

_LEFT_OUT = {"format", "vocabulary", "dry_run", "explain_gpu", *prepare.HEADINGS["Options of the format"]}
_HEADINGS = {
    heading: kept
    for heading, names in prepare.HEADINGS.items()
    if (kept := [name for name in names if name not in _LEFT_OUT])
}


@click.command(
    "fit",
    cls=CommandWithHeadings,
    headings=_HEADINGS,
    params=[each for each in prepare.command.params if each.name not in _LEFT_OUT],
)
def command(inputs: tuple[str, ...], output: str, as_json: bool, **options: Any) -> None:
    """Fit vocabularies and statistics, and write no rows.

    OUT can then be given to `prepare --vocabulary`, `prepare --extend` and `clickprep.load_transform`.
    """
    started = time.monotonic()
    dedicate_process(needs_pandas=options["engine"] not in (None, "local"))
    from preproc.prepare import fit
    from preproc.summary import summarize, summary_as_json

    manifest = fit(inputs, output, **options)
    click.echo((summary_as_json if as_json else summarize)(manifest, output, time.monotonic() - started))
