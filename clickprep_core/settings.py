"""Finding a user's settings among the presets, and checking them against type annotations."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
from msgspec import inspect as types

from clickprep_core.errors import InputError
from clickprep_core.location import Location, local_path

_KINDS: dict[Any, str] = {
    types.BoolType: "true or false",
    types.IntType: "a whole number",
    types.FloatType: "a number",
    types.StrType: "text",
    types.DictType: "a mapping",
}
_BOUNDS = {"ge": "from", "gt": "above", "le": "to", "lt": "below"}
_ROOT = Path(__file__).parents[1]
CONF = _ROOT / "clickprep" / "conf" if (_ROOT / "clickprep" / "conf").is_dir() else _ROOT / "conf"


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Convert `value` to the annotated type, or refuse it. `msgspec.Meta` gives bounds and a description."""
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        expected = _describe(types.type_info(annotation))
        raise InputError(f"{name}: expected {expected}, found {value!r:.80}") from None


def as_meant(value: Any, annotation: Any) -> Any:
    """Take a number in quotes for that number, and a choice in capitals for that choice. Leave the rest."""
    if isinstance(value, str):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, annotation)
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value.strip().lower(), annotation, strict=False)
    return value


def checked_all(given: Mapping[Any, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse unknown names, and give each value in its type. Flags give numbers as text."""
    require_known(given, types)
    return {name: checked(name, as_meant(value, types[name]), types[name]) for name, value in given.items()}


def check_fields(settings: Any, spell: Callable[[str], str] = str) -> None:
    """Check a dataclass's fields against their annotations. `spell` turns a name into what the user typed."""
    for name, annotation in annotations_of(settings.__class__).items():
        checked(spell(name), getattr(settings, name), annotation)


@cache
def annotations_of(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def require_known(names: Iterable[Any], known: Collection[str], what: str = "setting") -> None:
    for name in names:
        if name not in known:
            lowered = {each.lower(): each for each in known}
            close = difflib.get_close_matches(str(name).lower(), lowered, 1)
            hint = f"did you mean {lowered[close[0]]}?" if close else f"choose from {', '.join(known):.600}"
            raise InputError(f"{name}: no such {what}; {hint}")


def _describe(kind: Any) -> str:
    match kind:
        case types.Metadata():
            return (kind.extra_json_schema or {}).get("description") or _describe(kind.type)
        case types.UnionType():
            return " or ".join(_describe(each) for each in kind.types if each != types.NoneType())
        case types.LiteralType():
            return f"one of {', '.join(map(str, kind.values))}"
        case types.CollectionType():
            return f"a list, each item {_describe(kind.item_type)}"
    bounds = {word: getattr(kind, name, None) for name, word in _BOUNDS.items()}
    stated = (f"{word} {bound:,}" for word, bound in bounds.items() if bound is not None)
    return " ".join([_KINDS[type(kind)], *stated])


def find_preset(kind: str, name_or_file: str | Path) -> Path:
    """The user's file if there is one at that path, else the preset of that name in conf/<kind>/."""
    if local_path(name_or_file).is_file():
        return Path(Location.of(name_or_file).path)
    presets = {path.stem: path for path in sorted((CONF / kind).glob("*.yaml"))}
    if str(name_or_file).lower() not in presets:
        raise InputError(f"{name_or_file}: no such file, and not among the {kind} ({', '.join(presets)})")
    return presets[str(name_or_file).lower()]


def require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Integral) and value >= least):
            raise InputError(f"{flag_of(name)}: {value!r} is not a whole number of {least} or more")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
