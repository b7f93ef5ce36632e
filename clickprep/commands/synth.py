"""`clickprep synth`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import (
    FORMAT_KEYWORDS,
    NUMBERS,
    CommandWithHeadings,
    format_options,
    scratch_option,
)
from clickprep_core.command_line import sync_option
from transcode.formats.registry import DEFAULT_FORMAT, FORMAT_NAMES, RAW_LOG_FORMATS

_COUNT, _POSITIVE = click.IntRange(0), click.IntRange(1)
_HEADINGS = {
    "Output": ["output", "rows", "format", "seed", "overwrite", "scratch", "sync"],
    "Days and splits": ["days", "train_rows", "test_rows", "validation_rows"],
    "Features": ["feature_spec", "label_dim", "dense_dim", "slot_sizes"],
    "Ids": ["nnz", "variable_nnz", "distribution"],
    "Options of the format": FORMAT_KEYWORDS,
}


@click.command("synth", cls=CommandWithHeadings, headings=_HEADINGS)
@click.option("-o", "--output", required=True, metavar="OUT", help="Folder or URL to write.")
@click.option("--rows", type=_POSITIVE, help="Total over all splits: 80% train, 10% test, 10% validation.")
@click.option(
    "--format",
    type=click.Choice([*RAW_LOG_FORMATS, *FORMAT_NAMES]),
    default=DEFAULT_FORMAT,
    show_default=True,
    help="criteo gives raw day files for `prepare`, and shop also two tables; the others are ready to train on.",
)
@click.option("--seed", type=_COUNT, default=0, show_default=True, help="The same seed gives the same bytes.")
@click.option("--days", type=_POSITIVE, help="criteo and shop: number of day files.  [default: 24]")
@click.option("--train-rows", type=_COUNT, help="Rows of train.  [default: what the others leave of --rows]")
@click.option("--test-rows", type=_COUNT, help="Rows of test.")
@click.option("--validation-rows", type=_COUNT, help="Rows of validation.")
@click.option("--feature-spec", metavar="FILE", help="Take the features from this spec.")
@click.option("--label-dim", type=_POSITIVE, help="Number of labels.  [default: 1]")
@click.option("--dense-dim", type=_COUNT, help="Number of dense features.  [default: 13]")
@click.option("--slot-sizes", **NUMBERS, help="Cardinality of each slot.  [default: 26 of 100000]")
@click.option("--nnz", **NUMBERS, help="Ids per row, for each slot or for all.  [default: 1]")
@click.option("--variable-nnz", is_flag=True, help="Give each row from 1 to --nnz ids.")
@click.option(
    "--distribution",
    metavar="NAME|ALPHA",
    help="Of ids: uniform, or a power law: long (0.9), medium (1.1), short (1.3), any alpha.  [default: 1.2]",
)
@format_options
@click.option("--workers", type=_POSITIVE, help="Threads.  [default: the usable cores]")
@click.option("--overwrite", is_flag=True, help="Replace a different dataset in OUT.")
@scratch_option
@sync_option
def command(**options: Any) -> None:
    """Generate seeded logs or datasets whose labels a model can learn."""
    from clickprep.synthetic.generate import synth
    from transcode.trainer_hints import trainer_hint

    synth(**options)
    click.echo(trainer_hint(options["output"]), nl=False)
