"""What the commands that write a dataset print last."""

from __future__ import annotations

import click

from clickprep_core.errors import printable


def echo_trainer_hint(output: str) -> None:
    """Print what the format's trainer must be told about the dataset in a folder or at a URL."""
    from transcode.formats.trainers import trainer_hint

    for line in trainer_hint(output).splitlines():
        click.echo(printable(line))
