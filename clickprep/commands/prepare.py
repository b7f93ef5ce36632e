"""`clickprep prepare`, `fit` and `recipe`. Their flags follow from the declarations of `PrepareOptions`."""

from __future__ import annotations

import time
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click

from clickprep.commands.flags import FORMAT_KEYWORDS, CommandWithHeadings, format_options, json_option
from clickprep_core.command_line import sync_option
from clickprep_core.errors import ClickprepError, require_extra
from clickprep_core.process import dedicate_process
from clickprep_core.settings import annotations_of, flag_of
from preproc.features.settings import EVERYDAY, flag_in
from preproc.planning.options import PLACEMENT, PrepareOptions

_TYPES = get_type_hints(PrepareOptions)
_FLAGS = {name: flag for name, kind in annotations_of(PrepareOptions).items() if (flag := flag_in(kind))}
_HEADINGS: dict[str, list[str]] = {EVERYDAY: ["output"]}
for _name, _flag in _FLAGS.items():
    _HEADINGS.setdefault(_flag.heading, []).append(_name)
_HEADINGS[EVERYDAY] += ["overwrite", "dry_run", "as_json"]
_HEADINGS[PLACEMENT] += ["sync"]
_HEADINGS["Options of the format"] = list(FORMAT_KEYWORDS)


def _pairs(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter(f"write each as {option.metavar}")
    return dict(pair.split("=", 1) for pair in pairs) or None


def _added_up(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> str | list[str] | None:
    """One value stays as typed, since the recipe's spelling is part of a dataset's fingerprint."""
    return values[0] if len(values) == 1 else list(values) or None


def _option(name: str) -> click.Option:
    flag = _FLAGS[name]
    kinds = [kind for kind in get_args(_TYPES[name]) if kind is not NoneType]
    kind = kinds[0] if len(kinds) == 1 else str
    choices = flag.choices or (get_args(kind) if get_origin(kind) is Literal else ())
    default = flag.shown_default or ("on" if flag.default is True else flag.default)
    spelled = f"{flag_of(name)}/--no{flag_of(name)[1:]}" if kind is bool else flag_of(flag.name or name)
    number = kind if kind in (int, float) else None
    return click.Option(
        [spelled, *flag.aliases, name],
        type=click.Choice(choices, case_sensitive=False) if choices else number,
        metavar=flag.metavar,
        multiple=flag.repeats,
        callback=_pairs if "=" in (flag.metavar or "") else _added_up if flag.repeats else None,
        help=(flag.help + ("" if default is None else f"  [default: {default}]")).strip(),
        default=None,
    )


@click.command("prepare", cls=CommandWithHeadings, headings=_HEADINGS, params=list(map(_option, _FLAGS)))
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("-o", "--output", required=True, metavar="OUT", help="Folder or URL to write.")
@format_options
@click.option("--overwrite", is_flag=True, help="Replace a dataset in OUT, once the new one is complete.")
@sync_option
@click.option("--dry-run", is_flag=True, help="Print the plan and write nothing.")
@json_option
@click.option(
    "--explain-gpu",
    is_flag=True,
    help="Print what Spark would run on a GPU and what not, and write nothing. Needs no GPU.",
)
def prepare_command(
    inputs: tuple[str, ...],
    output: str,
    overwrite: bool,
    sync: bool,
    dry_run: bool,
    as_json: bool,
    explain_gpu: bool,
    **options: Any,
) -> None:
    """Turn click logs into a dataset.

    INPUT is a file, folder, glob or URL: text, compressed text, an archive, JSON Lines or Parquet.
    """
    if as_json and (dry_run or explain_gpu):
        raise click.UsageError(
            "--json describes a finished run, so it does not go with --dry-run or --explain-gpu"
        )
    started = _start(options)
    from preproc.planning.planner import plan
    from preproc.prepare import prepare
    from preproc.summary import summarize, summary_as_json
    from transcode.trainer_hints import trainer_hint

    if explain_gpu:
        _explain_gpu(inputs, output, options)
    elif dry_run:
        click.echo(plan(inputs, output, **options).describe())
    else:
        manifest = prepare(inputs, output, overwrite=overwrite, sync=sync, **options)
        seconds = time.monotonic() - started
        # Defaults and guessed recipes choose Parquet too, so only the flag suggests that the trainer is HugeCTR.
        shows_hint = as_json or options["format"] or manifest.format != "parquet"
        hint = trainer_hint(output) if shows_hint else ""
        click.echo((summary_as_json if as_json else summarize)(manifest, output, seconds, hint))


_NOT_FOR_FIT = {"format", "vocabulary", "dry_run", "explain_gpu", *FORMAT_KEYWORDS}
_HEADINGS_OF_FIT = {
    heading: kept
    for heading, names in _HEADINGS.items()
    if (kept := [name for name in names if name not in _NOT_FOR_FIT])
}


@click.command(
    "fit",
    cls=CommandWithHeadings,
    headings=_HEADINGS_OF_FIT,
    params=[each for each in prepare_command.params if each.name not in _NOT_FOR_FIT],
)
def fit_command(inputs: tuple[str, ...], output: str, as_json: bool, **options: Any) -> None:
    """Fit vocabularies and statistics, and write no rows.

    OUT can then be given to `prepare --vocabulary`, `prepare --extend` and `clickprep.load_transform`.
    """
    started = _start(options)
    from preproc.prepare import fit
    from preproc.summary import summarize, summary_as_json

    manifest = fit(inputs, output, **options)
    click.echo((summary_as_json if as_json else summarize)(manifest, output, time.monotonic() - started))


@click.command(
    "recipe",
    params=[each for each in prepare_command.params if each.name in ("inputs", *_HEADINGS["Reading text"])],
)
def recipe_command(inputs: tuple[str, ...], **settings: Any) -> None:
    """Print a recipe to start from, guessed from a log's names and values.

    Save it, check it, and pass it to `clickprep prepare --recipe`.
    """
    from preproc.planning.guess_recipe import guess_recipe

    stated = {name: value for name, value in settings.items() if value not in (None, ())}
    click.echo(guess_recipe(inputs, stated))


def _start(options: dict[str, Any]) -> float:
    """Set the process up for a job, which must precede the job's imports. Give the time at which it began."""
    started = time.monotonic()
    dedicate_process(needs_pandas=options["engine"] not in (None, "local"))
    return started


def _explain_gpu(inputs: tuple[str, ...], output: str, options: dict[str, Any]) -> None:
    require_extra("spark", "pyspark")
    from preproc.explain_gpu import explain_gpu

    explanation = explain_gpu(inputs, output, **options)
    click.echo(explanation.describe())
    if explanation.has_fallbacks:
        raise ClickprepError("with these settings, some of Spark's operators would fall back to the CPU")
