"""`clickprep transcode`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import (
    FORMAT_KEYWORDS,
    INPUT_HEADINGS,
    CommandWithHeadings,
    format_options,
    input_options,
    scratch_option,
)
from clickprep_core.command_line import allow_option, sync_option
from clickprep_core.process import dedicate_process
from transcode.formats.registry import DEFAULT_FORMAT, FORMAT_NAMES

_HEADINGS = {
    "Output": ["output", "format", "overwrite", "allow", "scratch", "sync", "default_names"],
    "Options of the output's format": FORMAT_KEYWORDS,
    **INPUT_HEADINGS,
}


@click.command("transcode", cls=CommandWithHeadings, headings=_HEADINGS)
@click.argument("input", type=click.Path())
@click.option(
    "-o", "--output", required=True, type=click.Path(), metavar="OUT", help="The folder or URL to write."
)
@click.option("--format", type=click.Choice(FORMAT_NAMES), help=f"[default: {DEFAULT_FORMAT}]")
@format_options
@click.option("--default-names", is_flag=True, help="Name features label, num_<i> and cat_<i>.bin.")
@click.option("--workers", type=int, metavar="N", help="Threads that write.  [default: all usable cores]")
@click.option("--overwrite", is_flag=True, help="Replace another dataset in OUT.")
@allow_option
@scratch_option
@sync_option
@input_options
def command(**settings: Any) -> None:
    """Write a dataset in another format.

    INPUT is a dataset's folder or URL, a feature spec, a file list, a _metadata.json or a Raw file.
    """
    dedicate_process()
    from transcode.convert import transcode
    from transcode.trainer_hints import trainer_hint

    transcode(**settings)
    click.echo(trainer_hint(settings["output"]), nl=False)
