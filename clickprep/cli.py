"""The `clickprep` command."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import NoReturn

import click

from clickprep_core.command_line import run_command

# By name, the module of clickprep.commands and the function in it. Help lists them in this order.
_COMMANDS = {
    "recipe": "prepare:recipe_command",
    "prepare": "prepare:prepare_command",
    "fit": "prepare:fit_command",
    "transcode": "transcode:command",
    "synth": "synth:command",
    "inspect": "inspection:inspect",
    "verify": "inspection:verify",
    "compare": "inspection:compare",
    "train": "train:command",
    "predict": "scoring:predict",
    "export": "scoring:export",
    "serve": "scoring:serve",
    "text": "text:command",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"clickprep.commands.{_COMMANDS[cmd_name]}") if cmd_name in _COMMANDS else None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="clickprep")
def cli() -> None:
    """Turn click logs into datasets that recommender trainers load unchanged."""


def main() -> NoReturn:
    run_command(cli)
