"""Bringing what an earlier release stored to today's form, as it is loaded. No other module knows the old forms.

A transform gets the steps that say what it did, so that it serves what it was trained on. The files stay as they are.
"""

from __future__ import annotations

import re
from typing import Any

import msgspec

from clickprep_core.location import Location
from clickprep_core.text.dialect import separator_of
from clickprep_core.text.guesses import OTHER_MARK

_Json = dict[str, Any]
# What upgrading or checking a document of another shape raises.
BAD_DOCUMENT = (msgspec.ValidationError, ValueError, LookupError, TypeError, AttributeError)
# Version 1 applied `missing` and the number marks to delimited text only. Just a log's name tells its form.
_NOT_DELIMITED = re.compile(r".*(\.(parquet|parq|pq|jsonl?|ndjson)(\.\w+)?|/table-\d+)", re.IGNORECASE)
_DOUBTS = {
    "fractions": ("misread", "numbers were read as tokens"),
    "lists": ("misread", "lists were read as one token each"),
    "spellings": ("misread", "one id is spelled in two ways"),
    "early": ("misread", "times were read as Unix seconds, and lie before 1974"),
    "logged": ("dense-lost", "the log was taken of logarithms"),
    "clipped": ("dense-lost", "all sampled values lie beyond one bound of `clip`"),
    "unseen": ("tokens-lost", "no sampled token is in the vocabulary"),
}
_TAKES_TOKENS = ("vocab", "hash")


def upgraded_manifest(document: _Json) -> _Json:
    """Upgrade version 1, where the role flags stored no transform, and the statistics held the logs' columns."""
    document = document | {"inputs": list(map(_without_secrets, document.get("inputs", [])))}
    statistics, transform = dict(document.get("statistics", {})), document.get("transform")
    layout, recipe = statistics.pop("layout", None), document.get("recipe", {})
    if transform is None and layout is None:
        return document
    has_roles = transform is None
    if layout and not statistics.get("counted_rows"):  # made by --vocabulary or --extend
        statistics["columns_may_differ"] = True
    if transform is None:
        transform = _transform_of_flags(recipe, layout)
        statistics["labels"] = [
            {"column": steps[0]["from"], "binary": True} for steps in transform["labels"].values()
        ]
        slots = enumerate(statistics["tokens"])
        statistics["tokens"] = [
            {"vocabulary": f"vocabulary/cat_{at}.parquet", "unknown": 0} | slot for at, slot in slots
        ]
    header: _Json = {"width": 0, "names": None, "keys": []}
    transform = transform | {
        "labels": {
            name: steps[:1] if len(steps) == 1 else _exact_steps(steps)
            for name, steps in transform["labels"].items()
        },
        "features": {name: _exact_steps(steps) for name, steps in transform["features"].items()},
        "has_roles": has_roles,
        "values": _value_rules(recipe, document.get("inputs", [])),
        "layout": {key: (layout or {}).get(key, usual) for key, usual in header.items()},
    }
    return document | {"statistics": statistics, "transform": transform, "findings": _findings(statistics)}


def upgraded_checkpoint(header: _Json) -> _Json:
    """Upgrade versions 1 and 2, whose only digest was the vocabulary's. Version 1 had one nameless binary label."""
    inputs = dict(header["inputs"])
    slots = len(inputs["cardinalities"])
    inputs["digest"] = {"vocabulary": inputs.pop("vocabulary_digest")}
    plain = {"targets": [{"name": ""}], "tables": list(range(slots)), "padded": [False] * slots}
    return {"layout": plain} | header | {"inputs": inputs}


def earlier_carry_name(split: str) -> str:
    """Name the file in which version 1 kept a split's carried columns."""
    return f"{split}/carry.parquet"


def _without_secrets(recorded: _Json) -> _Json:
    """Version 1 recorded an input's URL with its password and signature."""
    return recorded | {"path": str(Location.of(recorded["path"]))} if "://" in recorded["path"] else recorded


def _findings(statistics: _Json) -> list[_Json]:
    """Make a finding of each `doubt`, which is how version 1 noted a column that looked misread."""
    findings = []
    for column in (*statistics.get("dense", ()), *statistics.get("tokens", ())):
        if doubt := column.get("doubt"):
            check, message = _DOUBTS[doubt["kind"]]
            place, remedy = str(column["column"]), "Prepare the logs again, which names the remedy"
            findings.append({"check": check, "place": place, "message": message, "remedy": remedy})
    return findings


def _transform_of_flags(recipe: _Json, layout: _Json) -> _Json:
    names, width = layout["names"], layout["width"]

    def column(at: int) -> str | int:
        if at >= width:
            return str(layout["keys"][at - width])
        is_plain = names and names.count(names[at]) == 1 and names[at] == names[at].strip() != ""
        return names[at] if is_plain else at

    def features(positions: list[int], default_name: str, steps: list[Any]) -> _Json:
        columns = enumerate(map(column, positions))
        return {
            own if isinstance(own, str) else default_name.format(n): [{"from": own}, *steps]
            for n, own in columns
        }

    dense: list[Any] = ["number"]
    if recipe["dense_log"]:
        dense += [{"fill": 0}] * (recipe["dense_missing"] == "log-offset") + [{"log": recipe["dense_offset"]}]
    labels, numbers, tokens = layout["positions"]
    return {
        "labels": features(labels, "label", []),
        "features": features(numbers, "num_{}", dense) | features(tokens, "cat_{}.bin", [{"vocab": None}]),
        "weight": None,
        "vocabularies": {},
    }


def _exact_steps(steps: list[Any]) -> list[Any]:
    """Add steps for what version 1 did unasked.

    It compared tokens byte for byte, dropped the missing items of lists, and rounded long ids in `number`.
    """
    names = [step if isinstance(step, str) else next(iter(step)) for step in steps]
    exact = [steps[0], "exact"]
    for step, name, following in zip(steps[1:], names[1:], [*names[2:], None], strict=True):
        exact.append(step)
        if name in ("split", "list"):
            exact.append("compact")
        elif name == "number" and following in _TAKES_TOKENS:
            exact.append({"scale": [0, 1]})  # changes nothing, but computes in float64
    return exact


def _value_rules(recipe: _Json, inputs: list[_Json]) -> _Json:
    if inputs and all(_NOT_DELIMITED.fullmatch(each["path"]) and "rows" in each for each in inputs):
        recipe = {}
    elif inputs and all("decimal" in each for each in inputs):
        recipe = recipe | {mark: max(each[mark] for each in inputs) for mark in ("decimal", "thousands")}
    thousands, missing = separator_of(recipe.get("thousands") or ""), recipe.get("missing", [])
    return {
        "decimal": recipe.get("decimal") or OTHER_MARK.get(thousands, "."),
        "thousands": thousands,
        "missing": [str(word).strip(" ") for word in (missing if isinstance(missing, list) else [missing])],
        "unquotes": recipe.get("quoting") != "none",
    }
