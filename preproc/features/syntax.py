"""A feature's steps as a recipe writes them: parsing them, adding the implied ones, and writing them back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, fields, replace
from typing import Any, cast

import msgspec
import yaml

from clickprep_core.errors import InputError
from clickprep_core.settings import annotations_of, as_meant, checked, require_known
from preproc.features.feature import Feature
from preproc.features.steps import STEPS
from preproc.features.steps.base import LIST_OF, ColumnOrCross, Kind, Step, as_tuple
from preproc.features.steps.conditions import Binary
from preproc.features.steps.ids import Hash, Vocab
from preproc.features.steps.keyed import Past
from preproc.features.steps.lists import Compact, Cut, Each, Items, Last, Latest, LatestNumber, Reads, Vector
from preproc.features.steps.numbers import Fill
from preproc.features.steps.operands import Age, LookUp
from preproc.features.steps.reading import Coordinate, Number, NumberAsToken, Presence, Spell, Token
from preproc.features.steps.reductions import Count, Max, Mean, Min, Reduction
from preproc.features.steps.time import Clock, Seconds
from preproc.logs.header import Column

# A reduction of ages, as one of the times that they come from: the least age is that of the latest time.
_OF_TIMES: dict[Step, Reduction] = {Min(): Max(), Max(): Min(), Mean(): Mean()}
_ADVICE = {
    Kind.COLUMN: "it reads a column, so it comes first",
    Kind.LIST: "start with `split: SEPARATOR`",
    Kind.NUMBER_LIST: "start with `split: SEPARATOR`",
    Kind.ID_LIST: "it follows `vocab` or `hash` on a list",
}


def parse_steps(written: Any, most: int | None = None) -> tuple[tuple[Column, ...], list[Step], bool]:
    """Give the columns that `from` names, if any, the steps as they are written, and whether `exact` is there."""
    pairs = _names_and_arguments(written)
    if most and len(pairs) > most:
        raise InputError(f"has {len(pairs)} steps; the limit is {most}")
    columns, steps, is_exact = (), [], False
    for at, (name, argument) in enumerate(pairs):
        if name == "exact" and argument is None:
            is_exact = True
        elif name != "from":
            steps.append(_parse_step(name, argument))
        elif at:
            raise InputError("from: must come before the steps")
        else:
            columns = checked("from", argument, ColumnOrCross)
    return as_tuple(columns), steps, is_exact


def steps_by_label(labels: Any) -> Mapping[Any, Any]:
    """`labels` may also be one column or a list of columns, which then have no steps."""
    listed = [labels] if isinstance(labels, Column) else labels or ()
    return listed if isinstance(listed, Mapping) else dict.fromkeys(listed)


def source_of(name: Any, written: Any) -> Any:
    """Give a feature's column or columns, unchecked: what `from` says, or else the feature's name."""
    return dict(_names_and_arguments(written)).get("from", name)


def further_columns(written: Any) -> list[Column]:
    """List the columns that a feature's steps name. A wrong step is passed over, as compiling reports it."""
    columns: list[Column] = []
    for name, argument in _names_and_arguments(written):
        with suppress(InputError):
            columns += _parse_step(name, argument).named_columns if name in STEPS else ()
    return columns


def _names_and_arguments(written: Any) -> list[tuple[str, Any]]:
    items = () if written is None else as_tuple(written)
    pairs = (pair for item in items for pair in (item.items() if isinstance(item, dict) else [(item, None)]))
    return [(str(name).lower(), argument) for name, argument in pairs]


def _parse_step(name: str, argument: Any) -> Step:
    if name.partition(":")[0] in STEPS and name not in STEPS:
        raise InputError(f"{name}: put a space after the colon")
    require_known([name], [*STEPS, "exact"], "step")
    kind: Any = STEPS.get(name)  # `exact` has no class, and comes here only if it has a value
    if not (field := kind and _argument_field(kind)):
        if argument is not None:
            raise InputError(f"{name}: takes no value, found {argument!r:.80}")
        return cast(Step, kind())
    if argument is None and field.default is MISSING:
        raise InputError(f"{name}: needs a value, as in `{name}: {field.name.upper()}`")
    annotation = annotations_of(kind)[field.name]
    return cast(Step, kind(checked(name, as_meant(argument, annotation), annotation)))


def _argument_field(step: Step | type[Step]) -> Field[Any] | None:
    return next((field for field in fields(step) if not field.kw_only), None)


def complete_steps(steps: Iterable[Step], kind: Kind, is_list: bool, is_label: bool) -> tuple[Step, ...]:
    """Add the steps that are implied. `kind` is what the first one gets, and `is_list` whether that holds lists."""
    complete, left = list[Step](), list(steps)
    if is_list and left and not isinstance(left[0], Items):
        left.insert(0, Items())
    while left:
        step = left.pop(0)
        if kind == Kind.COLUMN and isinstance(step, Past | Age):
            left.insert(0, step)
            step = _take_reader(left)
        elif isinstance(step, Reads):
            step = replace(step, reader=_take_reader(left))
        if (form := _form_for(step, kind)) is None:
            implied = _implied(step, kind, complete)
            if complete == [Number()] and implied == Spell():
                complete = [NumberAsToken()]
            else:
                complete.append(implied)
            kind = implied.kinds[kind]
            form = _form_for(step, kind) or step
        complete.append(form)
        kind = form.kinds[kind]
    if kind == Kind.COLUMN and not is_list:
        return (Binary() if is_label else Number(),)
    _check_steps(complete, kind, is_label)
    return tuple(complete)


def _check_steps(steps: Sequence[Step], kind: Kind, is_label: bool) -> None:
    """`kind` is what the last step gives."""
    if is_label and kind not in (Kind.LABEL, Kind.NUMBER):
        raise InputError("a label must end as a number, or in `at_least` or `one_of`")
    if kind in (Kind.COLUMN, Kind.TOKEN, Kind.LIST, Kind.NUMBER_LIST):
        raise InputError(
            "a list or a cross must end in `vocab` or `hash: N`; "
            "a list of numbers may also end in `buckets`, in `vector: N`, or as one number"
        )
    for at, step in enumerate(steps):
        waits = (step.needs_fitting or step.is_keyed) and not isinstance(step, Past)
        if waits and any(isinstance(later, LookUp) for later in steps[at:]):
            raise InputError(f"look_up: it goes before `{step.parts[0].name}`")


def _form_for(step: Step, kind: Kind) -> Step | None:
    """Give the form of a step that takes this kind, if it has one."""
    if kind in step.kinds:
        return step
    for_lists = LatestNumber() if isinstance(step, Latest) else Each(step)
    return for_lists if not step.is_keyed and kind in for_lists.kinds else None


def _implied(step: Step, kind: Kind, before: Sequence[Step]) -> Step:
    """Find the step that turns what `step` gets into what it takes."""
    for each in (Token(), Number(), Spell(), Each(Spell())):
        if kind in each.kinds and _form_for(step, each.kinds[kind]):
            return each
    wanted = next(iter(step.kinds))
    advice = f"; {_ADVICE[wanted]}" if wanted in _ADVICE else ""
    maker = next((each for each in before if isinstance(each, Vocab | Hash | Vector)), None)
    made = {given for each in before for given in each.kinds.values()}
    if maker and not made.isdisjoint((wanted, LIST_OF.get(wanted))):
        advice = f"; it goes before `{maker.name}`"
    raise InputError(f"{step.name}: takes {wanted.value}, but gets {kind.value}{advice}")


def _take_reader(following: list[Step]) -> Step:
    """Choose how a list's items are read, by the first of the following steps that needs them of some kind.

    If that step is a reader itself, such as `number`, it is removed from `following`.
    """
    age = next((step for step in following if isinstance(step, Age)), None)
    for at, step in enumerate(following):
        step = step.then if isinstance(step, Past) else step
        if isinstance(step, Cut | Compact | Latest):
            continue
        if Kind.COLUMN in step.kinds and not isinstance(step, Items):
            return following.pop(at)
        if isinstance(step, Count | Vector):
            return Presence() if isinstance(step, Count) else Coordinate()
        if Kind.TOKEN in step.kinds:
            return Token()
        break
    return Seconds(age.clock or Clock()) if age else Number()


def with_past_bounded(steps: Sequence[Step], is_stored: bool) -> list[Step]:
    """Give a `past` the cut or the reduction that follows it, and move other steps from between the two.

    Steps that work on each item alone go before it, and so run once a row. Others go after the cut. No step of a
    stored plan is moved before it, as its state holds the values that the stored order gave.
    """
    at = next((at for at, step in enumerate(steps) if isinstance(step, Past)), None)
    if at is None:
        return list(steps)
    before, after, past = list(steps[:at]), list[Step](), cast(Past, steps[at])
    then: Cut | Reduction | None = None
    for step in (*before, *(each for each in steps[at + 1 :] if isinstance(each, Past))):
        if step.is_keyed:
            raise InputError(f"{step.name}: cannot go before a `past`")
    for step in steps[at + 1 :]:
        if not is_stored and not isinstance(then, Reduction) and _may_go_first(step, after, past.compacts):
            before.append(step)
        elif then is not None or not isinstance(step, Cut | Latest | Reduction | Compact):
            after.append(step)
        elif isinstance(step, Cut | Latest):
            then, after = (step, after) if isinstance(step, Cut) else (Last(1), [*after, step])
        elif list(map(type, after)) == [Age] and step in _OF_TIMES:
            then = _OF_TIMES[step]
        elif after:
            raise InputError(f"{after[0].name}: on a `past` it goes after `{step.name}`, or after `last: N`")
        elif isinstance(step, Reduction):
            then = step
        else:
            past = replace(past, compacts=True)
    if then is None:
        raise InputError(
            "past: may be of any length; cut it, as with `last: 50`, or reduce it, as with `count`"
        )
    return [*before, replace(past, then=then), *after]


def _may_go_first(step: Step, passed: Sequence[Step], compacts: bool) -> bool:
    """Whether a step on a past's items gives the same if it is taken before the steps that it would pass."""
    gives = (step.kinds.get(kind) for kind in (Kind.COLUMN, Kind.TOKEN, Kind.NUMBER))
    is_per_item = not {Kind.TOKEN, Kind.NUMBER, Kind.LABEL}.isdisjoint(gives)
    if not is_per_item or step.needs_fitting or step.is_keyed or step.operands:
        return False
    if isinstance(step, Fill):  # before `compact` or `latest`, it would change what they find missing
        return not compacts and all(isinstance(each, Cut) for each in passed)
    return all(isinstance(each, Cut | Compact | Latest) for each in passed)


def write_steps(feature: Feature) -> list[Any]:
    """Give the list that a recipe would have for this feature."""
    source = feature.columns[0] if len(feature.columns) == 1 else list(feature.columns)
    written: list[Any] = [{"from": source}, "exact"] if feature.is_exact else [{"from": source}]
    for step in feature.parts:
        if step.name:
            field = _argument_field(step)
            written.append(
                {step.name: msgspec.to_builtins(getattr(step, field.name))} if field else step.name
            )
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
