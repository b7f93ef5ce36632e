"""`clickprep verify`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import INPUT_HEADINGS, CommandWithHeadings, input_options, json_option


@click.command(
    "verify", cls=CommandWithHeadings, headings={"Options": ["as_json", "workers"], **INPUT_HEADINGS}
)
@click.argument("dataset", type=click.Path())
@json_option
@click.option("--workers", type=int, metavar="N", help="Threads that read.  [default: all usable cores]")
@input_options
def command(as_json: bool, **settings: Any) -> None:
    """Read a whole dataset and name every damaged file.

    DATASET is a dataset's folder, a feature spec, a file list, a _metadata.json or a Raw file.
    The exit status is 0 if it is intact, and 2 if not.
    """
    from clickprep.inspection.verify.findings import DamageError
    from clickprep.inspection.verify.run import verify

    try:
        verification = verify(**settings)
    except DamageError as error:
        if as_json:
            click.echo(error.to_json())
        raise
    click.echo(verification.to_json() if as_json else verification)
