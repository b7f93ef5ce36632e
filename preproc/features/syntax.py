"""Between a feature and its list of steps in a recipe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import MISSING, Field, fields, replace
from typing import Annotated, Any

import msgspec
import yaml

from clickprep_core.errors import InputError
from clickprep_core.settings import annotations_of, as_meant, checked, require_known
from preproc.features.feature import Feature
from preproc.features.steps import STEPS
from preproc.features.steps.base import LIST_OF, Kind, Step
from preproc.features.steps.ids import Hash, Vocab
from preproc.features.steps.labels import Binary
from preproc.features.steps.lists import Compact, Cut, Each, Items, Latest, LatestNumber, Reads, Vector
from preproc.features.steps.reading import Coordinate, Number, NumberAsToken, Presence, Spell, Token
from preproc.features.steps.reductions import Count
from preproc.logs.header import Column

MOST_STEPS = 32
_Columns = Annotated[
    Column | Annotated[tuple[Column, ...], msgspec.Meta(min_length=1, max_length=MOST_STEPS)],
    msgspec.Meta(description="a column's name or position, or a list of them"),
]
_ADVICE = {
    Kind.COLUMN: "it reads a column, so it comes first",
    Kind.LIST: "start with `split: SEPARATOR`",
    Kind.NUMBER_LIST: "start with `split: SEPARATOR`",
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
    if not _arguments(kind):
        if argument is not None:
            raise InputError(f"{name}: takes no value, found {argument!r:.80}")
        return kind()  # type: ignore[no-any-return]
    [field] = _arguments(kind)
    if argument is None and field.default is MISSING:
        raise InputError(f"{name}: needs a value, as in `{name}: {field.name.upper()}`")
    annotation = annotations_of(kind)[field.name]
    return kind(checked(name, as_meant(argument, annotation), annotation))  # type: ignore[no-any-return]


def _arguments(step: Any) -> list[Field[Any]]:
    return [field for field in fields(step) if not field.kw_only]


def complete_steps(steps: Iterable[Step], kind: Kind, is_list: bool, is_label: bool) -> tuple[Step, ...]:
    """Add the steps that are implied. `kind` is what the first one gets, and `is_list` whether that holds lists."""
    complete, left = list[Step](), list(steps)
    if is_list and left and not isinstance(left[0], Items):
        left.insert(0, Items())
    while left:
        step = left.pop(0)
        if isinstance(step, Reads):
            step = replace(step, reader=_take_reader(left))
        if (taking := _taking(step, kind)) is None:
            implied = _implied(step, kind, complete)
            if complete == [Number()] and implied == Spell():
                complete = [NumberAsToken()]
            else:
                complete.append(implied)
            kind = implied.kinds[kind]
            taking = _taking(step, kind) or step
        complete.append(taking)
        kind = taking.kinds[kind]
    if kind == Kind.COLUMN and not is_list:
        return (Binary() if is_label else Number(),)
    if is_label and kind not in (Kind.LABEL, Kind.NUMBER):
        raise InputError("a label must end as a number, or in `at_least` or `one_of`")
    if kind in (Kind.COLUMN, Kind.TOKEN, Kind.LIST):
        raise InputError("a list or a cross must end in `vocab` or `hash: N`")
    if kind == Kind.NUMBER_LIST:
        raise InputError(
            "a list of numbers must end in `vector: N`, in ids as `buckets` gives, or as one number"
        )
    return tuple(complete)


def _taking(step: Step, kind: Kind) -> Step | None:
    """Give the form of a step that takes this kind, if it has one."""
    forms = step, LatestNumber() if isinstance(step, Latest) else Each(step)
    return next((form for form in forms if kind in form.kinds), None)


def _implied(step: Step, kind: Kind, before: Sequence[Step]) -> Step:
    """Find the step that turns what `step` gets into what it takes."""
    for each in (Token(), Number(), Spell(), Each(Spell())):
        if kind in each.kinds and _taking(step, each.kinds[kind]):
            return each
    wanted = next(iter(step.kinds))
    advice = f"; {_ADVICE[wanted]}" if wanted in _ADVICE else ""
    maker = next((each for each in before if isinstance(each, Vocab | Hash | Vector)), None)
    made = {given for each in before for given in each.kinds.values()}
    if maker and not made.isdisjoint((wanted, LIST_OF.get(wanted))):
        advice = f"; it goes before `{maker.name}`"
    raise InputError(f"{step.name}: takes {wanted.value}, but gets {kind.value}{advice}")


def _take_reader(following: list[Step]) -> Step:
    """Choose how a list's items are read, by the first step that minds. A step that reads is taken out for that."""
    for at, step in enumerate(following):
        if isinstance(step, Cut | Compact | Latest):
            continue
        if Kind.COLUMN in step.kinds and not isinstance(step, Items):
            return following.pop(at)
        if isinstance(step, Count | Vector):
            return Presence() if isinstance(step, Count) else Coordinate()
        return Token() if Kind.TOKEN in step.kinds else Number()
    return Number() if Latest() in following else Token()


def write_steps(feature: Feature) -> list[Any]:
    """The list that a recipe would have for this feature."""
    written: list[Any] = [
        {"from": feature.columns[0] if len(feature.columns) == 1 else list(feature.columns)}
    ]
    written += ["exact"] * feature.is_exact
    for step in feature.parts:
        if step.name:
            arguments = [msgspec.to_builtins(getattr(step, field.name)) for field in _arguments(step)]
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
