"""`clickprep predict`, `export` and `serve`, which use a trained model."""

from __future__ import annotations

from typing import Any

import click

import clickprep
from clickprep_core.command_line import sync_option
from clickprep_core.errors import require_extra
from clickprep_core.process import dedicate_process

checkpoint_option = click.option("--checkpoint", required=True, metavar="FILE", help="What `train` saved.")


@click.command()
@click.argument("dataset", type=click.Path())
@checkpoint_option
@click.option("-o", "--output", required=True, metavar="FILE", help="The Parquet file to write.")
@click.option("--split", default="test", show_default=True, metavar="NAME", help="The rows to score.")
@click.option("--group", metavar="COL", help="Also give the AUC within the groups of this carried column.")
@sync_option
def predict(**settings: Any) -> None:
    """Write a model's score for each row of a dataset, beside its carried columns and labels."""
    click.echo(clickprep.predict(**settings))


@click.command()
@click.argument("dataset", type=click.Path())
@checkpoint_option
@click.option("-o", "--output", required=True, metavar="BUNDLE", help="Folder or URL to write.")
@click.option("--overwrite", is_flag=True, help="Replace another bundle, once the new one is complete.")
@sync_option
def export(**settings: Any) -> None:
    """Bundle a dataset's transform and a trained model, for `serve` and for Triton.

    DATASET is the one that the model was trained on, or an extension of it. No rows are copied.
    """
    clickprep.export(**settings)


@click.command()
@click.argument("bundle", type=click.Path())
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    help="0 takes a free one.  [default: 8000]",
)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
def serve(bundle: str, port: int, host: str) -> None:
    """Score requests over HTTP with a bundle that `export` wrote.

    It answers POST /predict, POST /encode and GET /health, until SIGINT or SIGTERM.
    """
    require_extra("serve", "onnxruntime", "starlette", "uvicorn")
    dedicate_process()
    from clickprep.deployment import server

    server.serve(clickprep.load_bundle(bundle), host, port)
