"""`clickprep export`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import checkpoint_option
from clickprep_core.command_line import sync_option
from clickprep_core.errors import require_extra


@click.command("export")
@click.argument("dataset", type=click.Path())
@checkpoint_option
@click.option("-o", "--output", required=True, metavar="BUNDLE", help="Folder or URL to write.")
@click.option("--overwrite", is_flag=True, help="Replace another bundle, once the new one is complete.")
@sync_option
def command(**settings: Any) -> None:
    """Bundle a dataset's transform and a trained model, for `serve` and for Triton.

    DATASET is the one that the model was trained on, or an extension of it. No rows are copied.
    """
    require_extra("train", "torch")
    from clickprep.deployment.export import export

    export(**settings)
