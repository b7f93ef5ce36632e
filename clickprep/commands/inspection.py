"""`clickprep inspect`, `verify` and `compare`, which look at finished datasets."""

from __future__ import annotations

from typing import Any

import click

import clickprep
from clickprep.commands.flags import (
    INPUT_HEADINGS,
    CommandWithHeadings,
    Decorator,
    input_options,
    json_option,
)

_INSPECT_HEADINGS = {"Report": ["as_json", "html", "rows", "embedding_dim", "sample_rows"], **INPUT_HEADINGS}
_CHANGED_STATUS = 3


@click.command(cls=CommandWithHeadings, headings=_INSPECT_HEADINGS)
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
def inspect(as_json: bool, html: str | None, **settings: Any) -> None:
    """Describe a dataset: signs of leaks, its features, and what other frequency limits would give.

    DATASET is a dataset's folder, a feature spec, a file list, a _metadata.json or a Raw file.
    """
    report = clickprep.inspect(**settings)
    if html:
        report.save_html(html)
    click.echo(report.to_json() if as_json else report)


@click.command(cls=CommandWithHeadings, headings={"Options": ["as_json", "workers"], **INPUT_HEADINGS})
@click.argument("dataset", type=click.Path())
@json_option
@click.option("--workers", type=int, metavar="N", help="Threads that read.  [default: all usable cores]")
@input_options
def verify(as_json: bool, **settings: Any) -> None:
    """Read a whole dataset and name every damaged file.

    DATASET is a dataset's folder, a feature spec, a file list, a _metadata.json or a Raw file.
    The exit status is 0 if it is intact, and 2 if not.
    """
    try:
        verification = clickprep.verify(**settings)
    except clickprep.DamageError as error:
        if as_json:
            click.echo(error.to_json())
        raise
    click.echo(verification.to_json() if as_json else verification)


def _threshold(flag: str, help: str) -> Decorator:
    return click.option(flag, type=float, metavar="X", help=help)


@click.command()
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@json_option
@_threshold("--max-drift", "Allowed drift of a feature, as a PSI.  [default: 0.2]")
@_threshold("--max-missing", "Allowed change in the share of missing values.  [default: 0.05]")
@_threshold("--max-unknown", "Allowed rise in the share of unknown tokens.  [default: 0.1]")
@_threshold("--max-clicks", "Allowed relative change in a click rate.  [default: 0.25]")
@click.option("--ignore", multiple=True, metavar="FEATURE", help="Show it, but do not judge it. Repeatable.")
@click.option("--sample-rows", type=int, metavar="N", help="Most rows read per split.  [default: 100000]")
@click.pass_context
def compare(context: click.Context, /, as_json: bool, **settings: Any) -> None:
    """Show how each feature has changed from one dataset to another of the same transform.

    NEW was prepared with --vocabulary or --extend. The exit status is 3 if a feature passes a threshold.
    """
    comparison = clickprep.compare(**{name: value for name, value in settings.items() if value is not None})
    click.echo(comparison.to_json() if as_json else comparison)
    context.exit(_CHANGED_STATUS if comparison.changed else 0)
