"""Telling lists in text from names, phrases and addresses, which hold the same marks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

_JOINERS = ("|", "^", "\x02", ";", ",", " ")
IN_PROSE = (",", " ")
_FEWEST_LISTS = 3
_MOST_PHRASES = 40
_ID = re.compile(r"[\w.:-]*\d[\w.:-]*")


def find_joiner(values: Sequence[str], is_named_as_list: bool = False) -> str | None:
    """Find what stands between the items of these distinct values, if they are lists."""
    for joiner in _JOINERS:
        if sum(joiner in value for value in values) < max(
            len(values) / 4, 1 if is_named_as_list else _FEWEST_LISTS
        ):
            continue
        lists = [[item.strip() for item in value.split(joiner)] for value in values]
        if (is_named_as_list and joiner != " ") or _are_lists(lists, joiner in IN_PROSE):
            return joiner
    return None


def are_ids(values: Sequence[str], joiner: str) -> bool:
    """Tell lists of ids from lists of words."""
    return all(
        _ID.fullmatch(item.strip()) for value in values for item in value.split(joiner) if item.strip()
    )


def _are_lists(lists: Sequence[list[str]], may_be_prose: bool) -> bool:
    items = [item for own in lists for item in own if item]
    if 10 * sum(item.count("(") != item.count(")") for item in items) > len(items):  # as in a user agent
        return False
    first, later = {own[0] for own in lists}, {item for own in lists for item in own[1:]}
    # In names, addresses and paths a word keeps to its place. A list's items can stand anywhere.
    items_move = 2 * len(first & later) > len(first) > 1
    lengths = len(set(map(len, lists)))
    if not may_be_prose:
        return items_move or lengths > 2 or (lengths > 1 and bool(first & later))
    if all(map(_ID.fullmatch, items)):
        return items_move or lengths > 1
    is_reordered = max(Counter(map(frozenset, lists)).values()) > 1
    return items_move and (len(lists) > _MOST_PHRASES or is_reordered)
