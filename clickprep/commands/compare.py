"""`clickprep compare`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import json_option

_CHANGED_STATUS = 3


@click.command("compare")
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@json_option
@click.option("--max-drift", type=float, metavar="X", help="Of a feature's values, as a PSI.  [default: 0.2]")
@click.option(
    "--max-missing", type=float, metavar="X", help="Change in a share of missing values.  [default: 0.05]"
)
@click.option(
    "--max-unknown", type=float, metavar="X", help="Rise in a share of unknown tokens.  [default: 0.1]"
)
@click.option(
    "--max-clicks", type=float, metavar="X", help="Change in a click rate, over the old one.  [default: 0.25]"
)
@click.option("--ignore", multiple=True, metavar="FEATURE", help="Show it, but do not judge it. Repeatable.")
@click.option("--sample-rows", type=int, metavar="N", help="Most rows read per split.  [default: 100000]")
@click.pass_context
def command(context: click.Context, /, as_json: bool, **settings: Any) -> None:
    """Show how each feature has changed from one dataset to another of the same transform.

    NEW was prepared with --vocabulary or --extend. The exit status is 3 if a feature passes a threshold.
    """
    from clickprep.inspection.compare import compare

    comparison = compare(**{name: value for name, value in settings.items() if value is not None})
    click.echo(comparison.to_json() if as_json else comparison)
    context.exit(_CHANGED_STATUS if comparison.changed else 0)
