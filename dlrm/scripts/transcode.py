"""NVIDIA's `python -m dlrm.scripts.transcode`: CSV files with a feature spec to split-binary."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from clickprep_core.command_line import allow_option, run_command, sync_option
from feature_spec.model import SPEC_NAME


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--input", type=Path, default=".", help="The folder of the CSV files' feature spec.")
@click.option("--feature_spec_in", default=SPEC_NAME, help="That spec's name.")
@click.option("--output", type=Path, default="/data", help="The folder to write.")
@click.option("--feature_spec_out", default=SPEC_NAME, help="The name of the spec to write.")
@click.option(
    "--chunk_size", type=click.IntRange(1), expose_value=False, help="No effect: memory is bounded."
)
@click.option("--overwrite", is_flag=True, help="Replace another dataset in the output folder.")
@allow_option
@sync_option
def command(input: Path, feature_spec_in: str, output: Path, feature_spec_out: str, **options: Any) -> None:
    """Transcode CSV files to split-binary. `clickprep transcode` has more options."""
    from transcode.convert import transcode

    transcode(input / feature_spec_in, output, default_names=True, spec_name=feature_spec_out, **options)


if __name__ == "__main__":
    run_command(command)
