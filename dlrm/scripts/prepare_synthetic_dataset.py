"""NVIDIA's name and flags for `clickprep synth --format split-binary`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands.flags import NUMBERS
from clickprep_core.command_line import run_command, sync_option


@click.command(context_settings={"show_default": True})
@click.option("--synthetic_dataset_dir", "output", default="/tmp/dlrm_synthetic_data", metavar="OUT")
@click.option(
    "--synthetic_dataset_num_entries",
    "rows",
    type=click.IntRange(1),
    default=1 << 25,
    help="Rows of train, and of test.",
)
@click.option("--synthetic_dataset_table_sizes", "slot_sizes", **NUMBERS, show_default="26 of 100000")
@click.option("--num_numerical_features", "dense_dim", type=click.IntRange(0), default=13)
@click.option("--feature_spec", metavar="FILE", help="Gives the features, in place of the two flags above.")
@click.option("--seed", type=click.IntRange(0), default=12345)
@click.option("--overwrite", is_flag=True, help="Replace a different dataset in OUT.")
@sync_option
def command(rows: int, slot_sizes: list[int] | None, dense_dim: int, **options: Any) -> None:
    """Generate a split-binary dataset with uniform ids, and labels that a model can learn."""
    from clickprep.synthetic.generate import synth

    if options["feature_spec"] is None:
        options |= {"slot_sizes": slot_sizes, "dense_dim": dense_dim}
    synth(train_rows=rows, test_rows=rows, distribution="uniform", **options)


if __name__ == "__main__":
    run_command(command)
