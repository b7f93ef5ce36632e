"""`clickprep serve`."""

from __future__ import annotations

import click

from clickprep_core.errors import require_extra
from clickprep_core.process import dedicate_process


@click.command("serve")
@click.argument("bundle", type=click.Path())
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    help="0 takes a free one.  [default: 8000]",
)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
def command(bundle: str, port: int, host: str) -> None:
    """Score requests over HTTP with a bundle that `export` wrote.

    It answers POST /predict, POST /encode and GET /health, until SIGINT or SIGTERM.
    """
    require_extra("serve", "onnxruntime", "starlette", "uvicorn")
    dedicate_process()
    from clickprep.deployment.bundle import load_bundle
    from clickprep.deployment.server import serve

    serve(load_bundle(bundle), host, port)
