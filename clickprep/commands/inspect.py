"""`clickprep inspect`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import INPUT_HEADINGS, CommandWithHeadings, input_options, json_option

_HEADINGS = {"Report": ["as_json", "html", "rows", "embedding_dim", "sample_rows"], **INPUT_HEADINGS}


@click.command("inspect", cls=CommandWithHeadings, headings=_HEADINGS)
@click.argument("dataset", type=click.Path())
@json_option
@click.option("--html", type=click.Path(dir_okay=False), metavar="FILE", help="Also write a page with plots.")
@click.option(
    "--rows", default=3, show_default=True, metavar="N", help="First rows to decode; 0 hides all tokens."
)
@click.option(
    "--embedding-dim", default=128, show_default=True, metavar="N", help="Embedding width, for model sizes."
)
@click.option(
    "--sample-rows",
    default=200_000,
    show_default=True,
    metavar="N",
    help="Most rows read per split, for figures that the manifest lacks.",
)
@input_options
def command(as_json: bool, html: str | None, **settings: Any) -> None:
    """Describe a dataset: signs of leaks, its features, and what other frequency limits would give.

    DATASET is a dataset's folder, a feature spec, a file list, a _metadata.json or a Raw file.
    """
    from clickprep.inspection.report.gather import inspect

    report = inspect(**settings)
    if html:
        report.save_html(html)
    click.echo(report.to_json() if as_json else report)
