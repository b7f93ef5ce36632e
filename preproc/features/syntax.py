"""Between a feature and its list of steps in a recipe."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import Annotated, Any

import msgspec
import yaml

from clickprep_core.errors import InputError
from clickprep_core.settings import annotations_of, as_meant, checked, require_known
from preproc.features.feature import Feature
from preproc.features.steps import STEPS
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.ids import Hash, Vocab
from preproc.features.steps.labels import Binary
from preproc.features.steps.lists import Items
from preproc.features.steps.reading import Number, NumberAsToken, Spell, Token
from preproc.logs.header import Column

MOST_STEPS = 32
_Columns = Annotated[
    Column | Annotated[tuple[Column, ...], msgspec.Meta(min_length=1, max_length=MOST_STEPS)],
    msgspec.Meta(description="a column's name or position, or a list of them"),
]
_ADVICE = {
    Kind.COLUMN: "it reads a column, so it comes first",
    Kind.LIST: "start with `split: SEPARATOR`",
    Kind.ID_LIST: "it follows `vocab` or `hash` on a list",
}


def parse_steps(written: Any, most: int | None) -> tuple[tuple[Column, ...] | None, list[Step], bool]:
    """Give the columns that `from` names, if it is there, the steps as they are written, and whether `exact` is."""
    items = written if isinstance(written, list | tuple) else [] if written is None else [written]
    pairs = [pair for item in items for pair in (item.items() if isinstance(item, dict) else [(item, None)])]
    if most and len(pairs) > most:
        raise InputError(f"has {len(pairs)} steps; the limit is {most}")
    columns, steps, is_exact = None, [], False
    for at, (name, argument) in enumerate(pairs):
        name = str(name).lower()
        if name == "exact" and argument is None:
            is_exact = True
        elif name != "from":
            steps.append(_parse_step(name, argument))
        elif at:
            raise InputError("from: must come before the steps")
        else:
            columns = checked("from", argument, _Columns)
    return (columns,) if isinstance(columns, Column) else columns, steps, is_exact


def _parse_step(name: str, argument: Any) -> Step:
    if name.partition(":")[0] in STEPS and name not in STEPS:
        raise InputError(f"{name}: put a space after the colon")
    if name == "exact":
        raise InputError(f"exact: takes no value, found {argument!r:.80}")
    require_known([name], [*STEPS, "exact"], "step")
    kind: Any = STEPS[name]
    if not fields(kind):
        if argument is not None:
            raise InputError(f"{name}: takes no value, found {argument!r:.80}")
        return kind()  # type: ignore[no-any-return]
    [field] = fields(kind)
    if argument is None and field.default is MISSING:
        raise InputError(f"{name}: needs a value, as in `{name}: {field.name.upper()}`")
    annotation = annotations_of(kind)[field.name]
    return kind(checked(name, as_meant(argument, annotation), annotation))  # type: ignore[no-any-return]


def complete_steps(steps: Iterable[Step], kind: Kind, is_list: bool, is_label: bool) -> tuple[Step, ...]:
    """Add the steps that are implied. `kind` is what the first one gets, and `is_list` whether that holds lists."""
    complete: list[Step] = []
    for step in steps:
        if kind not in step.kinds:
            implied = [Items()] if is_list and kind == Kind.COLUMN else [Token(), Number(), Spell()]
            fitting = [each for each in implied if each.kinds.get(kind) in step.kinds]
            if not fitting:
                wanted = next(iter(step.kinds))
                found = Kind.LIST if is_list and kind == Kind.COLUMN else kind
                advice = f"; {_ADVICE[wanted]}" if wanted in _ADVICE else ""
                maker = next((each for each in complete if isinstance(each, Vocab | Hash)), None)
                was_there = any(wanted in each.kinds.values() for each in complete)
                if maker and was_there and wanted != Kind.COLUMN:
                    advice = f"; it goes before `{maker.name}`"
                raise InputError(f"{step.name}: takes {wanted.value}, but gets {found.value}{advice}")
            if complete == [Number()] and fitting[0] == Spell():
                complete = [NumberAsToken()]
            else:
                complete.append(fitting[0])
            kind = fitting[0].kinds[kind]
        complete.append(step)
        kind = step.kinds[kind]
    if kind == Kind.COLUMN and not is_list:
        return (Binary() if is_label else Number(),)
    if is_label and kind not in (Kind.LABEL, Kind.NUMBER):
        raise InputError("a label must end as a number, or in `at_least` or `one_of`")
    if kind in (Kind.COLUMN, Kind.TOKEN, Kind.LIST):
        raise InputError("a list or a cross must end in `vocab` or `hash: N`")
    return tuple(complete)


def write_steps(feature: Feature) -> list[Any]:
    """The list that a recipe would have for this feature."""
    written: list[Any] = [
        {"from": feature.columns[0] if len(feature.columns) == 1 else list(feature.columns)}
    ]
    written += ["exact"] * feature.is_exact
    for step in feature.steps:
        if step.name:
            arguments = [msgspec.to_builtins(getattr(step, field.name)) for field in fields(step)]
            written.append({step.name: arguments[0]} if arguments else step.name)
    return written


def as_written(value: Any) -> str:
    """Write YAML on one line, with a step as `name: value`."""
    if isinstance(value, list | tuple):
        steps = (as_written(step)[1:-1] if isinstance(step, dict) else as_written(step) for step in value)
        return f"[{', '.join(steps)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_written(own)}" for key, own in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and not (value.isidentifier() and yaml.safe_load(value) == value):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).rstrip()
    return str(value)
