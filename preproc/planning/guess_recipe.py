"""A recipe to start from, guessed from a log's names and sampled values. It runs as printed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from clickprep_core.arrow_arrays import is_list
from clickprep_core.errors import InputError
from feature_spec.yaml_file import dump_yaml
from preproc.features.recipe import Recipe
from preproc.features.steps.time import Clock
from preproc.logs.header import ColumnKind, ColumnSample, guess_kind
from preproc.logs.readers.base import LogFile
from preproc.logs.values import Findings, is_readable, read_numbers
from preproc.planning.inputs import open_logs
from preproc.planning.roles import guess_roles

_CLOCKS: tuple[dict[str, Any], ...] = (
    *({"format": format} for format in ("%Y%m%d", "%y%m%d%H", "%Y%m%d%H", "%Y%m%d%H%M%S")),
    {},
    {"unit": "ms"},
)
_LIKELY_SECONDS = 6e8, 2.1e9  # from 1989 to 2036
_LIST_ITEMS = 50
_SHOWN_VALUES, _SHOWN_CHARACTERS = 3, 24


def guess_recipe(inputs: Sequence[str], settings: Mapping[str, Any]) -> str:
    """`settings` say how to read the text, and go into the recipe."""
    if not inputs:
        raise InputError("no input: name files, folders, globs or URLs")
    file, *_ = open_logs({None: inputs}, Path(os.devnull), Recipe().updated(settings))
    header, sample = file.header, file.header.sample()
    roles = {at: role for role, own in guess_roles(header, {}).items() for at in own}
    lines: dict[str, list[str]] = {"labels": [], "features": []}
    taken: set[str] = set()
    has_lists = False
    for at in range(header.width):
        column, shown = header.column_at(at), _shown(sample[at], file, at)
        name = column if isinstance(column, str) else f"field_{at}"
        features = dict(_features(name, roles[at], sample[at], file, at))
        section = lines["labels" if roles[at] == "label" else "features"]
        if not features:
            section.append(f"  # {name!r} is left out: {shown}")
        for own, steps in features.items():
            while own in taken or (own != column and own in (header.names or ())):
                own += "_"
            taken.add(own)
            has_lists |= {"last": _LIST_ITEMS} in steps
            section.append(
                f"  {_flow(own)}: {_flow(steps if own == column else [{'from': column}, *steps])}  # {shown}"
            )
    for key in header.keys:
        if key not in taken:
            lines["features"].append(f"  # The folders also give {key!r}.")
    if all(line.lstrip().startswith("#") for line in lines["features"]):
        raise InputError(f"{header.place}: found no column that could be a feature")
    top = {"frequency_limit": 3, **({"format": "parquet"} if has_lists else {}), **settings}
    no_label = "# No column holds only 0 and 1, so there is no label."
    labels = ["labels:" if lines["labels"] else no_label, *lines["labels"]]
    head = "# Guessed from a sample. Check the label, and remove features that would give it away."
    return "\n".join([head, dump_yaml(top).rstrip(), *labels, "features:", *lines["features"]])


def _features(
    name: str, role: str, sample: ColumnSample, file: LogFile, at: int
) -> Iterator[tuple[str, list[Any]]]:
    kind, joiner = guess_kind(sample)
    stored = file.types[at]
    values = pa.array([value or None for value in sample.values], pa.string())
    clock = _clock_of(values) if kind == ColumnKind.TIMESTAMP else None
    if role == "label":
        yield name, []
    elif clock is not None:
        for part in ("weekday",) if clock.get("format") == "%Y%m%d" else ("hour", "weekday"):
            yield f"{name}_{part}", [{"time": {"part": part, **clock} if clock else part}, "vocab"]
    elif is_list(stored):
        if is_readable(stored.value_type, as_token=True) and not pa.types.is_floating(stored.value_type):
            yield name, [{"last": _LIST_ITEMS}, "vocab"]
    elif role == "ignore" or kind == ColumnKind.EMPTY:
        return
    elif kind == ColumnKind.LIST:
        yield name, [{"split": joiner} if joiner else "list", {"last": _LIST_ITEMS}, "vocab"]
    elif role == "numerical":
        numbers = read_numbers(values, Findings())
        is_skewed = np.nanmin(numbers, initial=0) >= 0 and np.nanmax(numbers, initial=0) > 100
        yield name, [{"log": 1}, "standardize"] if is_skewed else ["standardize"]
    else:
        yield name, ["vocab"]


def _clock_of(values: pa.Array) -> dict[str, Any] | None:
    """The options of `time` under which all the values are times of our days."""
    for options in _CLOCKS if len(values) else [{}]:
        findings = Findings("")
        seconds = Clock(**options).read(values, findings)
        is_unlikely = (seconds < _LIKELY_SECONDS[0]) | (seconds > _LIKELY_SECONDS[1])
        if not findings.faults and not is_unlikely.any():
            return options
    return None


def _shown(sample: ColumnSample, file: LogFile, at: int) -> str:
    """With escapes, so that no value can end the comment."""
    if sample.stored_kind is not None:
        return ascii(str(file.types[at]))[1:-1]
    distinct = list(dict.fromkeys(filter(None, sample.values)))[:_SHOWN_VALUES]
    cut = (
        value if len(value) <= _SHOWN_CHARACTERS else f"{value[:_SHOWN_CHARACTERS]}..." for value in distinct
    )
    return ", ".join(map(repr, cut)) or "empty"


def _flow(value: Any) -> str:
    """YAML on one line, with a step as `name: value`."""
    if isinstance(value, list):
        steps = (_flow(step)[1:-1] if isinstance(step, dict) else _flow(step) for step in value)
        return f"[{', '.join(steps)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(own)}" for key, own in value.items()) + "}"
    if isinstance(value, str) and not (value.isidentifier() and yaml.safe_load(value) == value):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).rstrip()
    return str(value)
