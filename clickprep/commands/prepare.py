"""`clickprep prepare`."""

from __future__ import annotations

import time
from dataclasses import fields
from functools import partial
from typing import Any

import click

from clickprep.commands.format_options import format_options
from clickprep.commands.headings import CommandWithHeadings
from clickprep.commands.trainer_hint import echo_trainer_hint
from clickprep_core.command_line import start_numpy_without_threads, sync_option
from clickprep_core.errors import ClickprepError
from clickprep_core.extras import require_extra
from preproc.engines.placement import ENGINE_DEVICES
from transcode.formats.options import FORMAT_NAMES, FormatOptions


def _settings(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write each setting as KEY=VALUE")
    return dict(pair.split("=", 1) for pair in pairs) or None


def _added_up(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> str | list[str] | None:
    """One value stays as typed, since the recipe's spelling is part of a dataset's fingerprint."""
    return values[0] if len(values) == 1 else list(values) or None


_role_option = partial(click.option, multiple=True, callback=_added_up)

# fmt: off
HEADINGS = {
    "Everyday options": (
        "output", "frequency_limit", "format", "recipe", "vocabulary", "extend", "overwrite", "dry_run", "max_rows",
    ),
    "Columns": ("label", "numerical", "categorical", "ignore", "num_numerical", "signed_labels"),
    "Splits and order": ("split", "train", "test", "validation", "shuffle", "seed"),
    "Ids and dense values": ("max_cardinality", "fit_on", "dense_log", "dense_offset", "dense_missing"),
    "Reading text": (
        "separator", "header", "quoting", "quoted_line_breaks", "decimal", "thousands", "missing", "pad_short_rows",
        "on_bad_row", "max_bad_share",
    ),
    "Where it runs": (
        "engine", "device", "workers", "memory_limit", "scratch", "profile", "cluster", "conf", "sync",
    ),
    "Options of the format": [field.name for field in fields(FormatOptions)],
}
# fmt: on


@click.command("prepare", cls=CommandWithHeadings, headings=HEADINGS)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("-o", "--output", required=True, metavar="OUT", help="Folder or URL to write.")
@click.option(
    "--frequency-limit",
    metavar="FL",
    help="Keep tokens seen this often. 15,user_id:3 gives that column, or a field number, a limit of 3.  [default: 15]",
)
@click.option("--max-cardinality", metavar="N", help="Keep only the top ranks; spelled like FL.")
@click.option("--format", type=click.Choice(FORMAT_NAMES), help="[default: split-binary]")
@click.option(
    "--recipe",
    metavar="NAME|FILE",
    help="A YAML file, or terabyte, kaggle, mlperf, criteo_x4 or avazu_x4. Flags win over it.",
)
@click.option("--vocabulary", metavar="DATASET", help="Encode with this dataset's vocabulary and recipe.")
@click.option("--extend", metavar="DATASET", help="The same, and give new tokens the next ids.")
@click.option("--split", metavar="last-day|none|A,B,C", help="[default: as files are named, or 0.8,0.1,0.1]")
@click.option(
    "--train", multiple=True, metavar="INPUT", help="Logs for train, in place of INPUT. Repeatable."
)
@click.option("--test", multiple=True, metavar="INPUT", help="Logs for test.")
@click.option("--validation", multiple=True, metavar="INPUT", help="Logs for validation.")
@click.option(
    "--fit-on", type=click.Choice(["all", "train"]), help="Rows that tokens are counted over.  [default: all]"
)
@click.option("--seed", type=int, help="Of the order of train.  [default: 0]")
@click.option("--shuffle/--no-shuffle", default=None, help="Shuffle train.  [default: on]")
@click.option("--dense-log/--no-dense-log", default=None, help="Take ln(max(x + offset, 1)).  [default: on]")
@click.option("--dense-offset", type=float, help="[default: 3]")
@click.option(
    "--dense-missing",
    type=click.Choice(["zero", "log-offset"]),
    help="A missing dense value.  [default: zero]",
)
@_role_option("--label", metavar="COLS", help="A header name or a position from 0; or several.")
@_role_option("--numerical", metavar="COLS", help="Dense columns: a comma list, with ranges such as 1-13.")
@_role_option("--categorical", metavar="COLS", help="Token columns.  [default: all others]")
@_role_option("--ignore", metavar="COLS", help="Columns to leave out. Repeated role flags add up.")
@click.option("--num-numerical", type=int, metavar="N", help="The layout is: label, N dense columns, tokens.")
@click.option(
    "--signed-labels/--no-signed-labels", default=None, help="Labels are -1 and 1.  [default: as found]"
)
@click.option("--separator", metavar="TEXT", help="Such as tab, spaces, :: or '\\x01'.  [default: as found]")
@click.option(
    "--quoting",
    type=click.Choice(["double", "backslash", "none"]),
    help="How a quoted field holds a quote; with none, quotes are plain text.  [default: as found]",
)
@click.option(
    "--quoted-line-breaks/--no-quoted-line-breaks",
    default=None,
    help="Quoted fields may span lines; one worker then reads each file.  [default: as found]",
)
@click.option("--thousands", metavar="MARK", help="The thousands mark.  [default: as found]")
@click.option(
    "--missing",
    multiple=True,
    callback=_added_up,
    metavar="TEXT",
    help="Stands for a missing number. Repeatable.",
)
@click.option(
    "--header/--no-header", default=None, help="Whether files name their columns.  [default: as found]"
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: as found]")
@click.option(
    "--pad-short-rows/--no-pad-short-rows",
    default=None,
    help="Fill in trailing tokens that an editor stripped.  [default: as found]",
)
@click.option(
    "--on-bad-row", type=click.Choice(["fail", "skip"]), help="Skipped rows are saved.  [default: fail]"
)
@click.option("--max-bad-share", type=float, help="Fail if more is skipped.  [default: 0.01]")
@click.option(
    "--max-rows", type=int, metavar="N", help="A quick trial on the first rows of each day, N in all."
)
@format_options
@click.option("--engine", type=click.Choice(list(ENGINE_DEVICES)), help="[default: local]")
@click.option("--device", type=click.Choice(["cpu", "gpu"]), help="[default: cpu]")
@click.option("--profile", metavar="NAME|FILE", help="laptop, one-gpu, dgx-2, dgx-a100 or a YAML file.")
@click.option(
    "--cluster", "--master", "--scheduler", "cluster", metavar="URL", help="Spark master or Dask scheduler."
)
@click.option(
    "--conf", multiple=True, metavar="KEY=VALUE", callback=_settings, help="An engine setting. Repeatable."
)
@click.option("--workers", type=int, help="[default: the usable cores]")
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB.  [default: half the usable memory]")
@click.option(
    "--scratch", metavar="DIR", help="For work in progress.  [default: inside OUT, or for a URL in ~/.cache]"
)
@click.option("--overwrite", is_flag=True, help="Replace a dataset in OUT, once the new one is complete.")
@sync_option
@click.option("--dry-run", is_flag=True, help="Print the plan and write nothing.")
@click.option(
    "--explain-gpu",
    is_flag=True,
    help="Print what Spark would run on a GPU and what not, and write nothing. Needs no GPU.",
)
def command(
    inputs: tuple[str, ...],
    output: str,
    overwrite: bool,
    sync: bool,
    dry_run: bool,
    explain_gpu: bool,
    **options: Any,
) -> None:
    """Turn click logs into a dataset.

    INPUT is a file, folder, glob or URL: text, compressed text, an archive, JSON Lines or Parquet.
    """
    started = time.monotonic()
    start_numpy_without_threads()
    from preproc.planning.planner import plan
    from preproc.prepare import prepare
    from preproc.summary import summarize

    if explain_gpu:
        _explain_gpu(inputs, output, options)
    elif dry_run:
        click.echo(plan(inputs, output, **options).describe())
    else:
        manifest = prepare(inputs, output, overwrite=overwrite, sync=sync, **options)
        click.echo(summarize(manifest, output, time.monotonic() - started))
        echo_trainer_hint(output)


def _explain_gpu(inputs: tuple[str, ...], output: str, options: dict[str, Any]) -> None:
    require_extra("spark", "pyspark")
    from preproc.explain_gpu import explain_gpu

    explanation = explain_gpu(inputs, output, **options)
    click.echo(explanation.describe())
    if explanation.has_fallbacks:
        raise ClickprepError("with these settings, some of Spark's operators would fall back to the CPU")
