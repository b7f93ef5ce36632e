"""`clickprep text`. Its flags are spelled as in NVIDIA's scripts, but also take hyphens for underscores."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click

from clickprep.commands.flags import Decorator
from clickprep_core.command_line import sync_option
from clickprep_core.errors import require_extra
from clickprep_core.location import local_path
from clickprep_core.process import dedicate_process
from textprep.data_sets import DATA_SETS

_POSITIVE = click.IntRange(1)
_MOST_TOKENS = 1 << 16


def _path(context: click.Context, parameter: click.Parameter, text: str | None) -> Path | None:
    return None if text is None else local_path(text)


def _paths(context: click.Context, parameter: click.Parameter, text: str | None) -> list[Path]:
    paths = [local_path(name.strip()) for name in (text or "").split(",") if name.strip()]
    if text is not None and not paths:
        raise click.BadParameter("names no file")
    return paths


def _share(context: click.Context, parameter: click.Parameter, share: float) -> float:
    if not 0 <= share <= 1:  # click's own range lets NaN pass
        raise click.BadParameter(f"{share} is not from 0 to 1")
    return share


def _language(context: click.Context, parameter: click.Parameter, text: str) -> str:
    if not (code := re.fullmatch(r"([a-z]{2,3})([-_].+)?", text.lower())):
        raise click.BadParameter("expected a language's code, such as en or de")
    return code[1]


def _number(flag: str, default: int, meaning: str, kind: Any = _POSITIVE) -> Decorator:
    return click.option(flag, default=default, type=kind, show_default=True, metavar="N", help=meaning)


def _fraction(flag: str, default: float, meaning: str) -> Decorator:
    return click.option(
        flag, default=default, callback=_share, show_default=True, metavar="SHARE", help=meaning
    )


@click.group("text", context_settings={"token_normalize_func": lambda name: name.replace("-", "_")})
def command() -> None:
    """Prepare text for NVIDIA's BERT and Transformer-XL."""
    dedicate_process()


@command.command()
@click.option(
    "--input_files",
    "--input_file",
    required=True,
    callback=_paths,
    metavar="PATH,...",
    help="Files or folders of articles: one a line, or WikiExtractor's.",
)
@click.option("--output_dir", required=True, callback=_path, metavar="DIR", help="Gets training/ and test/.")
@click.option("--dataset", metavar="NAME", help="Begins each shard's name.  [default: the name of DIR]")
@click.option("--books", is_flag=True, help="Take each file for one article.")
@click.option(
    "--language",
    default="en",
    callback=_language,
    show_default=True,
    metavar="CODE",
    help="Whose abbreviations the sentence splitter knows.",
)
@_number("--n_training_shards", 1472, "Files in training/.")
@_number("--n_test_shards", 1472, "Files in test/.")
@_fraction("--fraction_test_set", 0.1, "The share of the sentences that test gets.")
@sync_option
def shard(**settings: Any) -> None:
    """Cut articles into sentences, and deal them to training and test shards.

    Sentences come from sentencex, not from NLTK, so the shards differ from those of bertPrep.py.
    """
    require_extra("text", "sentencex")
    from textprep.sharding import make_shards

    make_shards(**settings)


@command.command()
@click.option(
    "--input_file", required=True, callback=_path, metavar="PATH", help="A shard, or a folder of .txt shards."
)
@click.option("--vocab_file", required=True, callback=_path, metavar="FILE", help="The model's vocab.txt.")
@click.option("--output_file", callback=_paths, metavar="FILE,...", help="Deal all records to these files.")
@click.option(
    "--output_dir", callback=_path, metavar="DIR", help="Or write a file for each shard, on all cores."
)
@click.option(
    "--do_lower_case",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=None,
    metavar="[false]",
    help="Lower-case and drop accents; false for a cased model.  [default: true if the vocabulary is uncased]",
)
@_number("--max_seq_length", 128, "Tokens in a record.", click.IntRange(5, _MOST_TOKENS))
@_number(
    "--max_predictions_per_seq", 20, "The most masked tokens in a record.", click.IntRange(1, _MOST_TOKENS)
)
@_fraction("--masked_lm_prob", 0.15, "The share of the tokens to predict.")
@_fraction("--short_seq_prob", 0.1, "How often a document gives shorter records.")
@_number("--dupe_factor", 10, "How often each document is used, with other masks.")
@_number("--random_seed", 12345, "The same for every shard.", click.INT)
@click.option("--workers", type=_POSITIVE, help="Processes, for --output_dir.  [default: the usable cores]")
@sync_option
def bert(**settings: Any) -> None:
    """Write BERT's pre-training records, as create_pretraining_data.py does."""
    if bool(settings["output_file"]) == bool(settings["output_dir"]):
        raise click.UsageError("give either --output_file or --output_dir")
    from textprep.bert import make_records

    make_records(**settings)


@command.command("transformer-xl")
@click.option(
    "--data_dir",
    required=True,
    callback=_path,
    metavar="DIR",
    help="Has train.txt, valid.txt and test.txt, and gets tfrecords/.",
)
@click.option(
    "--dataset",
    type=click.Choice(list(DATA_SETS), case_sensitive=False),
    default="wt103",
    show_default=True,
    help="Whose rules to follow.",
)
@_number("--train_batch_size", 256, "0 leaves train out.", click.INT)
@_number("--valid_batch_size", 256, "0 leaves valid out.", click.INT)
@_number("--eval_batch_size", 16, "0 leaves test out.", click.INT)
@_number("--batch_chunk", 1, "Divides the batch size of train.")
@_number("--tgt_len", 70, "Words in a record.")
@_number("--num_core_per_host", 8, "GPUs; only `bin_sizes` depends on it.")
@_number("--num_passes", 10, "Rotated copies of train; lm1b ignores it.")
@_number("--num_shuffle", 4, "lm1b: shuffled copies of each train file.")
@_number("--random_seed", 123456, "Decides the rotations and shuffles.", click.IntRange(0, 2**32 - 1))
@click.option(
    "--num_procs", "--max_batch", type=int, expose_value=False, metavar="N", help="Accepted, with no effect."
)
@click.option("--debug", is_flag=True, expose_value=False, help="Accepted, with no effect.")
@sync_option
def transformer_xl(
    train_batch_size: int, valid_batch_size: int, eval_batch_size: int, batch_chunk: int, **settings: Any
) -> None:
    """Write Transformer-XL's records, as data_utils.py does."""
    if 0 < train_batch_size < batch_chunk:
        raise click.UsageError("--batch_chunk is above --train_batch_size, which leaves no row for a batch")
    sizes = {"train": train_batch_size // batch_chunk, "valid": valid_batch_size, "test": eval_batch_size}
    if not (batch_sizes := {split: size for split, size in sizes.items() if size > 0}):
        raise click.UsageError("no batch size is above 0, so there is nothing to write")
    from textprep.transformer_xl import make_records

    make_records(batch_sizes=batch_sizes, **settings)
