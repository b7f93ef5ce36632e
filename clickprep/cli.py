"""The `clickprep` command."""

from __future__ import annotations

from importlib import import_module
from typing import NoReturn

import click

from clickprep_core.command_line import run_command

_COMMANDS = (
    "recipe", "prepare", "fit", "transcode", "synth", "inspect", "verify", "compare",
    "train", "predict", "export", "serve", "text",
)  # fmt: skip


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"clickprep.commands.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="clickprep")
def cli() -> None:
    """Turn click logs into datasets that recommender trainers load unchanged."""


def main() -> NoReturn:
    run_command(cli)
