"""`clickprep predict`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import checkpoint_option
from clickprep_core.command_line import sync_option
from clickprep_core.errors import require_extra


@click.command("predict")
@click.argument("dataset", type=click.Path())
@checkpoint_option
@click.option("-o", "--output", required=True, metavar="FILE", help="The Parquet file to write.")
@click.option("--split", default="test", show_default=True, metavar="NAME", help="The rows to score.")
@click.option("--group", metavar="COL", help="Also give the AUC within the groups of this carried column.")
@sync_option
def command(**settings: Any) -> None:
    """Write a model's score for each row of a dataset, beside its carried columns and labels."""
    require_extra("train", "torch")
    from clickprep.trainer.score_file import predict

    click.echo(predict(**settings))
