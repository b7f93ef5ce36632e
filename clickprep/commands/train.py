"""`clickprep train`, which is also `python -m dlrm.scripts.main`. PyTorch loads only when it runs."""

from __future__ import annotations

from dataclasses import MISSING, Field, fields
from typing import Any

import click
from click.core import ParameterSource
from msgspec import inspect as types

import clickprep
from clickprep.commands.flags import CommandWithHeadings
from clickprep.trainer.settings import (
    ANNOTATIONS,
    WITHOUT_EFFECT,
    Settings,
    Topic,
    as_flag_value,
    checked_settings,
    value_type,
)
from clickprep_core.errors import ClickprepError

_NAMES = {name.lower(): name for name in ANNOTATIONS} | {"shuffle": "shuffle_batch_order"}
_METAVARS: dict[type, str] = {types.IntType: "N", types.FloatType: "X", types.VarTupleType: "N,N,..."}


class _AbslCommand(CommandWithHeadings):
    """Also takes switches as NVIDIA's users write them (`--amp=False`), capitals, and hyphens for underscores."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_normalized(argument) for argument in args])


def _normalized(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    if argument == "--no-sync":  # as the other commands spell it
        return "--nosync"
    name = _NAMES.get(flag[2:].replace("-", "_").lower()) if flag.startswith("--") else None
    if name is None:
        return argument
    if ANNOTATIONS[name] is bool and equals:
        return f"--{name}" if checked_settings({name: value}, "--")[name] else f"--no{name}"
    return f"--{name}{equals}{value}"


def _option(name: str, text: str) -> click.Option:
    if ANNOTATIONS[name] is bool:
        return click.Option([f"--{name}/--no{name}", name], help=text)
    return click.Option([f"--{name}", name], metavar=_metavar(name), help=text)


def _metavar(name: str) -> str:
    kind = value_type(name)
    if isinstance(kind, types.LiteralType):
        return f"[{'|'.join(map(str, kind.values))}]"
    return _METAVARS.get(type(kind), "PATH" if name.endswith("_path") else "TEXT")


def _help(setting: Field[Any]) -> str:
    text: str = setting.metadata["help"]
    if setting.default is None or setting.default is False:
        return text
    default = "fits the dataset" if setting.default is MISSING else as_flag_value(setting.default)
    return f"{text}  [default: {default}]"


def _headings() -> dict[str, list[str]]:
    names: dict[Topic, list[str]] = {topic: [] for topic in Topic} | {Topic.COMMON: ["dataset", "preset"]}
    for setting in fields(Settings):
        names[setting.metadata["topic"]].append(setting.name)
    return {topic.value: names[topic] for topic in Topic} | {"NVIDIA's, without effect": list(WITHOUT_EFFECT)}


@click.command(
    "train",
    cls=_AbslCommand,
    headings=_headings(),
    params=[
        click.Argument(["path"], metavar="DATASET", required=False),
        click.Option(["--dataset"], metavar="PATH", help="The same as DATASET."),
        click.Option(["--preset"], metavar="NAME|FILE", help="YAML of settings; `nvidia` has NVIDIA's."),
        *(_option(setting.name, _help(setting)) for setting in fields(Settings)),
        *(_option(name, "Accepted; has no effect.") for name in WITHOUT_EFFECT),
    ],
)
@click.pass_context
def command(
    context: click.Context, /, path: str | None, dataset: str | None, preset: str | None, **flags: Any
) -> None:
    """Train a small DLRM on a dataset of any format, and print its test AUC."""
    if path is not None and dataset is not None:
        raise click.UsageError("give the dataset once: as DATASET or with --dataset")
    typed = [name for name in flags if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]
    settings = checked_settings({name: flags[name] for name in typed}, "--")
    try:
        result = clickprep.train(path or dataset, preset=preset, **settings)
    except KeyboardInterrupt:
        raise ClickprepError("stopped; train does not resume, so the same command starts over") from None
    click.echo(result.summary())
