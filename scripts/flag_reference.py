"""Write the commands' own help into docs/reference.md. A test fails when the page is out of date."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from clickprep.cli import cli
from dlrm.scripts import gen_csv, prepare_synthetic_dataset, transcode

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
_HEADING = "## Commands"
_INTRODUCTION = "This is each command's `--help`. A flag that an earlier command has too is only named."


def reference() -> str:
    """Give the page with all from its heading `Commands` on written anew."""
    written_by_hand = PAGE.read_text("utf-8").partition(_HEADING)[0]
    described, sections = set[str](), [written_by_hand + _HEADING, _INTRODUCTION]
    for name, command in sorted(_commands(cli), key=lambda each: each[0] != "prepare"):
        sections += [f"### {name}", *_paragraphs(f"clickprep {name}", command, described)]
    sections.append("### NVIDIA's scripts")
    for script in (transcode, gen_csv, prepare_synthetic_dataset):
        sections += _paragraphs(f"python -m {script.__name__}", script.command, described)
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


def _paragraphs(program: str, command: click.Command, described: set[str]) -> Iterator[str]:
    """Give the usage, and a list of flags under each heading. It adds their lines to `described`."""
    context = click.Context(command, **command.context_settings)
    yield f"`{' '.join([program, *command.collect_usage_pieces(context)])}`: {command.get_short_help_str(200)}"
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = {each.name: record for each in options if (record := each.get_help_record(context))}
    headings = getattr(command, "headings", {})
    groups = {heading: [records.pop(name) for name in names] for heading, names in headings.items()}
    shared = []
    for heading, group in (groups | {"Other options": list(records.values())}).items():
        lines = {flag: _line(flag, text) for flag, text in group}
        shared += [f"`{flag.split()[0].rstrip(',')}`" for flag, line in lines.items() if line in described]
        if new := [line for line in lines.values() if line not in described]:
            yield from [f"{heading}:"] if headings else []
            yield "\n".join(new)
        described.update(new)
    if shared:
        yield f"As above: {', '.join(shared)}."


def _line(flag: str, text: str) -> str:
    text = " ".join(text.split()).replace("<", "&lt;")
    return f"- `{flag.replace(' / ', '/').replace('INTEGER RANGE', 'N')}`: {text}".rstrip(": ")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
