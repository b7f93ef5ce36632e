"""Flags that several commands share, and help that lists them under headings."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, get_args

import click

from clickprep_core.settings import flag_of
from transcode.formats.options import (
    ROLES,
    TEXT_OPTIONS,
    FormatOptions,
    InputOptions,
    KeyBits,
    RawLayout,
    keyword_of,
)
from transcode.formats.registry import formats_with_option

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FORMAT_KEYWORDS = tuple(field.name for field in fields(FormatOptions))
_KEY_BITS: dict[str, Any] = {
    "type": click.Choice([str(bits) for bits in get_args(KeyBits)]),
    "callback": lambda context, parameter, bits: None if bits is None else int(bits),
}
_RAW_LAYOUTS = click.Choice(get_args(RawLayout))
_SWITCH = {True: "on", False: "off"}


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
scratch_option = click.option(
    "--scratch", metavar="DIR", help="Where files wait if OUT is a URL.  [default: in ~/.cache]"
)


class CommandWithHeadings(click.Command):
    """Lists its options under `headings`, which map to option names. Options under no heading come last."""

    def __init__(self, *arguments: Any, headings: Mapping[str, Sequence[str]], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.headings = headings

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        rows = {str(each.name): row for each in options if (row := each.get_help_record(ctx))}
        sections = {heading: [rows.pop(name) for name in names] for heading, names in self.headings.items()}
        for heading, section in (sections | {"Other options": list(rows.values())}).items():
            with formatter.section(heading):
                formatter.write_dl(section)


def _flag_group(keyword: str, kind: type, flags: Sequence[Decorator], names: dict[str, str]) -> Decorator:
    """Add `flags` to a command, which gets their values as one record of the class `kind`, under `keyword`.

    `names` maps each field of the record to the name of its flag's value.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_group(*arguments: Any, **keywords: Any) -> Any:
            keywords[keyword] = kind(**{field: keywords.pop(name) for field, name in names.items()})
            return command(*arguments, **keywords)

        decorated: Command = with_group
        for flag in reversed(flags):
            decorated = flag(decorated)
        return decorated

    return decorate


def _format_flag(name: str, meaning: str, **settings: Any) -> Decorator:
    """Make the flag of a field of FormatOptions. Its help lists the formats that take it, and their defaults."""
    formats, flag = formats_with_option(name), flag_of(name)
    help = f"{', '.join(format.name for format in formats)}: {meaning}"
    by_default = defaultdict(list)
    for format in formats:
        if (value := format.options[name]) is not None:
            by_default[_SWITCH[value] if isinstance(value, bool) else str(value)].append(format.name)
    defaults = list(by_default)
    if len(defaults) > 1:
        defaults = [f"{value} for {' and '.join(names)}" for value, names in by_default.items()]
    defaults += [f"{f.multi_hot_options[name]} for multi-hot" for f in formats if name in f.multi_hot_options]
    if defaults:
        help += f"  [default: {'; '.join(defaults)}]"
    if isinstance(formats[0].options[name], bool):
        flag += f"/--no{flag[1:]}"
    return click.option(flag, default=None, help=help, **settings)


def _whole_numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(word) for word in text.strip("[] ").split(",")]
    except ValueError:
        raise click.BadParameter("expected whole numbers with commas between them") from None


def _multi_hot_sizes(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    return "mlperf" if text and text.lower() == "mlperf" else _whole_numbers(context, parameter, text)


_FORMAT_FLAGS = (
    _format_flag("checksum", "a check byte per record."),
    _format_flag("key_bits", "width of keys.", **_KEY_BITS),
    _format_flag(
        "raw_layout", "labels and dense as float, labels as int32, or both as int32.", type=_RAW_LAYOUTS
    ),
    _format_flag("slot_offsets", "make keys distinct across slots."),
    _format_flag("path_prefix", "what file lists and configs call the output folder.", metavar="DIR"),
    _format_flag("part_files", "files per split.  [default: 12 or more]", type=int, metavar="N"),
    _format_flag("eval_part_files", "the same for splits other than train.", type=int, metavar="N"),
    _format_flag(
        "multi_hot_sizes",
        "also write MLPerf's multi-hot files, with this many ids per feature.",
        metavar="N,N,...|mlperf",
        callback=_multi_hot_sizes,
    ),
)
format_options = _flag_group(
    "format_options", FormatOptions, _FORMAT_FLAGS, {name: name for name in FORMAT_KEYWORDS}
)


def _names(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for value in values for name in value.split(",")] or None


def _separator(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("\\t", "tab") else text


_CHANNELS: dict[str, Any] = {"metavar": "CHANNELS", "multiple": True, "callback": _names}
NUMBERS: dict[str, Any] = {"metavar": "N,N,...", "callback": _whole_numbers}
_INPUT_FLAGS = (
    click.option("--label", **_CHANNELS, help="Channels of labels."),
    click.option("--numerical", **_CHANNELS, help="Channels of dense values."),
    click.option("--categorical", **_CHANNELS, help="Channels of ids."),
    click.option("--ignore", **_CHANNELS, help="Channels to leave out."),
    click.option("--separator", callback=_separator, help="What stands between fields.  [default: found]"),
    click.option("--header/--no-header", default=None, help="Whether files begin with a header."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--slot-sizes", **NUMBERS, help="The cardinalities, HugeCTR's slot_size_array."),
    click.option("--input-key-bits", **_KEY_BITS, help="Norm, Raw: width of keys.  [default: found; Raw 32]"),
    click.option(
        "--input-slot-offsets/--no-input-slot-offsets",
        default=None,
        help="Norm, Raw: keys hold slot offsets.  [default: for Norm with --slot-sizes]",
    ),
    click.option("--input-raw-layout", type=_RAW_LAYOUTS, help="Raw: its layout.  [default: found]"),
    click.option("--label-dim", type=int, metavar="N", help="Raw: labels per row.  [default: 1]"),
    click.option("--dense-dim", type=int, metavar="N", help="Raw: dense values per row."),
    click.option("--num-slots", type=int, metavar="N", help="Raw: slots, if their sizes are unknown."),
    click.option("--nnz", **NUMBERS, help="Raw: keys per slot.  [default: 1]"),
)
_KEYWORDS = {field.name: keyword_of(field.name) for field in fields(InputOptions)}
input_options = _flag_group("input_options", InputOptions, _INPUT_FLAGS, _KEYWORDS)
INPUT_HEADINGS = {
    "Roles of a spec's channels": ROLES,
    "CSV input": TEXT_OPTIONS,
    "Input without a spec": [name for name in _KEYWORDS.values() if name not in (*ROLES, *TEXT_OPTIONS)],
}
