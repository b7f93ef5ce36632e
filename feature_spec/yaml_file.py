"""The one YAML reader and writer: safe, bounded, and strict about what would be misread in silence."""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from clickprep_core.errors import InputError
from clickprep_core.settings import find_preset

MAX_BYTES = 8_000_000  # of the file, and of its text once aliases are expanded
MAX_VALUES = 500_000  # once aliases are expanded
MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 010 as 8, 14:3 as 843 and 1e-3 as text. Nobody means that, so numbers follow YAML 1.2.
_NUMBERS = {
    "int": re.compile(r"(?:[-+]?[0-9][0-9_]*|0x[0-9a-fA-F]+)$"),
    "float": re.compile(
        r"(?:[-+]?(?:[0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))$"
    ),
}
_DROPPED = {_TAG + name for name in ("int", "float", "timestamp", "value")}
_TAB_INDENT = re.compile(rb"[ \0\xef\xbb\xbf\xfe\xff]*\t")  # also after a BOM, and in UTF-16

if TYPE_CHECKING:
    from yaml import SafeDumper, SafeLoader
else:
    SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    SafeDumper = yaml.SafeDumper  # libyaml's writes other bytes, and not every install has it


class _Loader(SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [resolver for resolver in resolvers if resolver[0] not in _DROPPED]
        for first, resolvers in SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        text = node.value.replace("_", "")
        return int(text, 16 if text.startswith("0x") else 10)


class _Dumper(SafeDumper):
    """Quotes text that either version of YAML would take for a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # In any other style, U+0085 is written bare and read back as a space.
        return self.represent_scalar(_TAG + "str", text, style='"' if "\x85" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)
_Loader.add_constructor(_TAG + "int", _Loader.construct_integer)
for _kind in (_Loader, _Dumper):
    for _name, _pattern in _NUMBERS.items():
        _kind.add_implicit_resolver(_TAG + _name, _pattern, list("-+0123456789."))


def load_yaml(path: Path) -> Any:
    """Load the one document in a UTF-8 or UTF-16 file, as plain values; None if the file is empty."""
    return parse_yaml(_read_bytes(path), path)


def parse_yaml(data: bytes, path: Path | str) -> Any:
    """`path` is for messages."""
    try:
        _check_structure(data)
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        cause = " ".join(filter(None, (error.context, error.problem)))
        text = b"".join(data.split(b"\n")[line : line + 1])
        hint = "; indent with spaces, not tabs" if _TAB_INDENT.match(text) else ""
        raise InputError(f"{path}:{line + 1}: not valid YAML: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position)
        is_control = "characters are not allowed" in error.reason
        cause = (
            f"not valid YAML: {error.reason}" if is_control else "not UTF-8 or UTF-16 text; save it as UTF-8"
        )
        raise InputError(f"{path}:{line + 1}: {cause}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three: bad `!!tag`s
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None


def dump_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a YAML file may hold at most {MAX_BYTES:,} bytes; is this one data?")
    if b"\0" in data[:2]:  # UTF-16 without the BOM that PyYAML needs
        return (codecs.BOM_UTF16_LE if data[0] else codecs.BOM_UTF16_BE) + data
    return data


class _Extent:
    """How large a node is once its aliases are expanded."""

    def __init__(self, anchor: str | None = None, characters: int = 0, is_mapping: bool = False) -> None:
        self.anchor, self.values, self.characters, self.depth = anchor, 1, characters, 0
        self.children = 0
        self.key_lines: dict[str, int] | None = {} if is_mapping else None


def _check_structure(data: bytes) -> None:
    """Walk the parser's events, which takes no recursion and expands nothing."""
    anchors: dict[str | None, _Extent] = {}
    open_nodes = [_Extent()]
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(_Extent(event.anchor, is_mapping=isinstance(event, yaml.MappingStartEvent)))
            if len(open_nodes) > MAX_DEPTH + 1:
                raise _fault(event, f"nested more than {MAX_DEPTH} levels deep")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
            node.depth += 1
        elif isinstance(event, yaml.ScalarEvent):
            node = _Extent(event.anchor, len(event.value))
            _check_key(event, open_nodes[-1])
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _fault(event, f"alias *{event.anchor} names no anchor that ends before it")
            node = anchors[event.anchor]
        else:
            continue
        anchors[node.anchor] = node
        _add_child(event, node, open_nodes)


def _check_key(event: yaml.ScalarEvent, parent: _Extent) -> None:
    if parent.key_lines is not None and parent.children % 2 == 0 and event.start_mark is not None:
        if event.value in parent.key_lines:
            raise _fault(
                event, f"key {event.value!r} is already given on line {parent.key_lines[event.value]}"
            )
        parent.key_lines[event.value] = event.start_mark.line + 1


def _add_child(event: yaml.Event, node: _Extent, open_nodes: list[_Extent]) -> None:
    parent = open_nodes[-1]
    parent.children += 1
    parent.values += node.values
    parent.characters += node.characters
    parent.depth = max(parent.depth, node.depth)
    if node.depth + len(open_nodes) > MAX_DEPTH + 1:
        raise _fault(event, f"nested more than {MAX_DEPTH} levels deep")
    if parent.values > MAX_VALUES or parent.characters > MAX_BYTES:
        limits = f"{MAX_VALUES:,} values or {MAX_BYTES:,} characters"
        raise _fault(event, f"more than {limits} once aliases are expanded")


def _fault(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = event.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def load_preset(kind: str, name_or_file: str | Path, example: str) -> tuple[Path, dict[Any, Any]]:
    """Find and load a file of settings: the user's, or a preset in conf/<kind>/."""
    path = find_preset(kind, name_or_file)
    if not isinstance(settings := load_yaml(path), dict):
        raise InputError(f"{path}: expected a mapping of settings, one a line, such as `{example}`")
    return path, settings
