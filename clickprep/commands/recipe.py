"""`clickprep recipe`."""

from __future__ import annotations

from typing import Any

import click

from clickprep.commands import prepare

_SHARED = {"inputs", *prepare.HEADINGS["Reading text"]}


@click.command("recipe", params=[each for each in prepare.command.params if each.name in _SHARED])
def command(inputs: tuple[str, ...], **settings: Any) -> None:
    """Print a recipe to start from, guessed from a log's names and values.

    Save it, check it, and pass it to `clickprep prepare --recipe`.
    """
    from preproc.planning.guess_recipe import guess_recipe

    click.echo(
        guess_recipe(inputs, {name: value for name, value in settings.items() if value not in (None, ())})
    )
