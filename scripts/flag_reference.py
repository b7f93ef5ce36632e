"""Write docs/flags.md from the commands' own help. A test fails when the page is out of date."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from clickprep.cli import cli

PAGE = Path(__file__).parents[1] / "docs" / "flags.md"
_INTRODUCTION = """# Flags

Each command's `--help`, as `python scripts/flag_reference.py` writes it. A flag that an earlier command has too is
only named."""


def reference() -> str:
    described, sections = set[tuple[str, str]](), [_INTRODUCTION]
    for name, command in sorted(_commands(cli), key=lambda each: each[0] != "prepare"):
        own = click.Context(command, click.Context(cli), name)
        usage = " ".join(["clickprep", name, *command.collect_usage_pieces(own)])
        sections += [f"## {name}", f"`{usage}`: {command.get_short_help_str(200)}"]
        rows = list(_rows(command, own))
        if new := [row for row in rows if row[1:] not in described]:
            lines = (
                f"| {heading} | `{_cell(flag)}` | {_cell(text).replace('<', '&lt;')} |"
                for heading, flag, text in new
            )
            sections.append("\n".join(["| | Flag | Meaning |", "|---|---|---|", *lines]))
        if shared := [flag.split()[0].rstrip(",") for _, flag, text in rows if (flag, text) in described]:
            sections.append(f"As above: {', '.join(f'`{flag}`' for flag in shared)}.")
        described |= {row[1:] for row in rows}
    return "\n\n".join(sections) + "\n"


def _commands(group: click.Group) -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert command is not None
        if isinstance(command, click.Group):
            yield from ((f"{name} {inner}", each) for inner, each in _commands(command))
        else:
            yield name, command


def _rows(command: click.Command, context: click.Context) -> Iterator[tuple[str, str, str]]:
    """Each option's heading if it is the first under it, its spelling and its help."""
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = {each.name: record for each in options if (record := each.get_help_record(context))}
    for heading, names in getattr(command, "headings", {}).items():
        for at, name in enumerate(names):
            yield ("" if at else heading, *records.pop(name))
    yield from (("", *record) for record in records.values())


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
