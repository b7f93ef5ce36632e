"""Telling lists in text from names, phrases and addresses, which hold the same marks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

_JOINERS = ("|", "^", "\x02", ";", ",", " ")
_FEWEST_LISTS = 3
_MOST_PHRASES = 40
_MOST_WORDS = 12
_ID = re.compile(r"[\w.:-]*\d[\w.:-]*")


def find_joiner(values: Sequence[str], is_named_as_list: bool = False) -> str | None:
    """Find what stands between the items of these distinct values, if they are lists."""
    for joiner in _JOINERS:
        joined = sum(joiner in value for value in values)
        if is_named_as_list and joiner != " " and joined > len(values) / 20:
            return joiner
        lists = [[item.strip() for item in value.split(joiner)] for value in values]
        if joined >= max(len(values) / 4, _FEWEST_LISTS) and _are_lists(lists, _has_spaces(values, joiner)):
            return joiner
    return None


def may_be_prose(values: Sequence[str], joiner: str) -> bool:
    """Whether the items are words with spaces between them, rather than ids."""
    items = (item.strip() for value in values for item in value.split(joiner))
    return _has_spaces(values, joiner) and not all(_ID.fullmatch(item) for item in items if item)


def _has_spaces(values: Sequence[str], joiner: str) -> bool:
    return joiner == " " or (joiner == "," and any(", " in value for value in values))


def _are_lists(lists: Sequence[list[str]], has_spaces: bool) -> bool:
    items = [item for own in lists for item in own if item]
    if 10 * sum(item.count("(") != item.count(")") for item in items) > len(items):  # as in a user agent
        return False
    first, later = {own[0] for own in lists}, {item for own in lists for item in own[1:]}
    # In names, addresses and paths a word keeps to its place. A list's items can stand anywhere.
    items_move = 2 * len(first & later) > len(first) > 1
    lengths = len(set(map(len, lists)))
    if not has_spaces:
        return items_move or lengths > 2 or (lengths > 1 and bool(first & later))
    if all(map(_ID.fullmatch, items)):
        return items_move or lengths > 1
    is_reordered = max(Counter(map(frozenset, lists)).values()) > 1
    is_short = len(items) <= _MOST_WORDS * len(lists)  # else it is free text
    return items_move and is_short and (len(lists) > _MOST_PHRASES or is_reordered)
