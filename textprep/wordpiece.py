"""BERT's tokenizer: from lines of text to the ids of word pieces.

The library `tokenizers` gives other ids for a final sigma, some ideographs, unassigned code points, and marks that
recent versions of Unicode added.
"""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.kernels.jit import inlined, kernel
from clickprep_core.text.source import Source
from textprep.corpus import numbered_lines

_LONGEST_WORD = 100  # characters
_IDEOGRAPHS = (
    (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF), (0x2F800, 0x2FA1F),
)  # fmt: skip
# A character's role: not yet looked up, a part of a word, a word by itself, the end of a word, or dropped.
_UNSEEN, _LETTER, _ALONE, _SPACE, _ACCENT = range(5)
_NEWLINE, _CODE_POINTS = ord("\n"), 0x110000


class Trie(NamedTuple):
    """The vocabulary's pieces by character. Node 0 is the root, and edge i leads to node i + 1."""

    first_edges: NDArray[Any]  # [nodes + 1]: a node's edges are adjacent, in the order of their characters
    characters: NDArray[Any]  # [edges]
    ids: NDArray[Any]  # [nodes]: of the piece that ends here, or -1
    continuation: int  # the node of `##`
    unknown: int  # the id of `[UNK]`


class WordPiece:
    """A vocabulary, and the casing that goes with it."""

    def __init__(self, source: Source, lower_case: bool) -> None:
        pieces = [line.strip() for _, line in numbered_lines(source)]
        while pieces and not pieces[-1]:  # they would be drawn as ids that the model lacks
            pieces.pop()
        self.ids = {piece: number for number, piece in enumerate(pieces)}
        for name in ("[UNK]", "[CLS]", "[SEP]", "[MASK]"):
            if name not in self.ids:
                raise InputError(f"{source.name}: no line is {name}; a BERT vocabulary has one piece a line")
        self.largest_id = len(pieces) - 1
        self._lower_case, self._trie = lower_case, _trie_of(self.ids)
        self._roles = np.full(_CODE_POINTS, _UNSEEN, np.uint8)

    @property
    def has_capitals(self) -> bool:
        return any(piece.istitle() and piece.isalpha() and piece.isascii() for piece in self.ids)

    def encode(self, lines: Iterable[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Give the ids of lines that hold no newline, and how many ids there are up to each line's end."""
        normal = [self._normal(line) for line in lines]
        text = np.frombuffer("\n".join([*normal, ""]).encode("utf-32-le"), np.uint32)
        for code in np.unique(text[self._roles[text] == _UNSEEN]).tolist():
            self._roles[code] = self._role(chr(code))
        ids, ends = np.empty(len(text), np.int32), np.empty(len(normal), np.int64)
        word = np.empty(_LONGEST_WORD, np.uint32)
        count = split_into_pieces(text, self._roles, self._trie, word, ids, ends)
        return ids[:count], ends

    def _normal(self, line: str) -> str:
        if not line.isprintable():
            controls = [each for each in set(line) - {"\t"} if unicodedata.category(each)[0] == "C"]
            line = line.translate(dict.fromkeys(map(ord, controls)))
        line = line.replace("\ufffd", "")
        return unicodedata.normalize("NFD", line.lower()) if self._lower_case else line

    def _role(self, character: str) -> int:
        category = unicodedata.category(character)
        if category == "Mn" and self._lower_case:
            return _ACCENT
        is_ideograph = any(first <= ord(character) <= last for first, last in _IDEOGRAPHS)
        if is_ideograph or category[0] == "P" or character in string.punctuation:
            return _ALONE
        return _SPACE if character.isspace() else _LETTER


def _trie_of(ids: dict[str, int]) -> Trie:
    prefixes = {piece[:length] for piece in (*ids, "##") for length in range(len(piece) + 1)}
    nodes = {prefix: node for node, prefix in enumerate(sorted(sorted(prefixes), key=len))}
    children = list(nodes)[1:]
    first_edges = np.searchsorted([nodes[child[:-1]] for child in children], np.arange(len(nodes) + 1))
    characters = np.array([ord(child[-1]) for child in children], np.uint32)
    own_ids = np.array([ids.get(prefix, -1) for prefix in nodes], np.int32)
    return Trie(first_edges.astype(np.int32), characters, own_ids, nodes["##"], ids["[UNK]"])


@inlined
def _child(trie: Trie, node: int, character: int) -> int:
    """Follow an edge. Gives 0 if there is none."""
    low: int = trie.first_edges[node]
    high: int = trie.first_edges[node + 1]
    while low < high:
        middle = (low + high) >> 1
        if trie.characters[middle] == character:
            return middle + 1
        if trie.characters[middle] < character:
            low = middle + 1
        else:
            high = middle
    return 0


@inlined
def _append_pieces(word: NDArray[Any], length: int, trie: Trie, ids: NDArray[Any], count: int) -> int:
    """Store the longest pieces from the left, or else one `[UNK]`, at `count`. Gives the new count."""
    start, found = 0, count
    while start < length <= _LONGEST_WORD:
        node, end = trie.continuation if start else 0, start
        for at in range(start, length):
            node = _child(trie, node, word[at])
            if node == 0:
                break
            if trie.ids[node] >= 0:
                ids[found], end = trie.ids[node], at + 1
        if end == start:
            break
        start, found = end, found + 1
    if start < length:
        ids[count], found = trie.unknown, count + 1
    return found


@kernel
def split_into_pieces(
    text: NDArray[Any],
    roles: NDArray[Any],
    trie: Trie,
    word: NDArray[Any],
    ids: NDArray[Any],
    ends: NDArray[Any],
) -> int:
    """Fill `ids` and each line's `ends` from code points, and count the ids. `word` is scratch."""
    count = length = line = 0
    for character in text:
        role = roles[character]
        if role == _LETTER:
            word[min(length, _LONGEST_WORD - 1)] = character
            length += 1
        elif role != _ACCENT:
            count, length = _append_pieces(word, length, trie, ids, count), 0
            if role == _ALONE:
                word[0] = character
                count = _append_pieces(word, 1, trie, ids, count)
            elif character == _NEWLINE:
                ends[line] = count
                line += 1
    return count
