import random
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import text_reference as reference
from tests.made_up_text import SPECIAL, write_lines
from textprep.corpus import text_source
from textprep.draws import generator_of, shuffle
from textprep.wordpiece import WordPiece

PIECES = [
    *SPECIAL,
    "a",
    "b",
    "ab",
    "abc",
    "##b",
    "##c",
    "##cd",
    "##a",
    "A",
    "e",
    "é",
    "οδος",
    "北",
    *".#[]$",
    "sep",
]


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    source = text_source(write_lines(tmp_path_factory.mktemp("vocabulary") / "vocab.txt", PIECES))
    return {lower: WordPiece(source, lower) for lower in (True, False)}


def encoded(tokenizer, lines):
    ids, ends = tokenizer.encode(lines)
    return [own.tolist() for own in np.split(ids, ends[:-1])]


def by_the_rules(tokenizer, lines, lower):
    words = (reference.words_of(line, lower) for line in lines)
    return [[each for word in own for each in reference.pieces_of(word, tokenizer.ids)] for own in words]


@pytest.mark.parametrize(
    ("line", "lower", "pieces"),
    [
        ("abcb a\tb\u2028a", True, "abc ##b a b a"),
        ("abcd", True, "[UNK]"),  # the longest match is never given up for `ab ##cd`
        ("A É e\u0301", True, "a e e"),
        ("A é É e\u0301", False, "A é [UNK] [UNK]"),
        ("ΟΔΟΣ", True, "οδος"),
        ("a北b京", True, "a 北 b [UNK]"),
        ("a\u200b\ufffd\x00\x0c\U000e0fffb", True, "ab"),
        ("[SEP] a.b$ ##b", True, "[ sep ] a . b $ # # b"),
        ("a" * 100, True, "a" + " ##a" * 99),
        ("a" * 101 + " a", True, "[UNK] a"),
        ("\u0301 \u200b", True, ""),
    ],
)
def test_pieces(tokenizers, line, lower, pieces):
    assert [PIECES[each] for each in encoded(tokenizers[lower], [line])[0]] == pieces.split()


@pytest.mark.parametrize("lower", [True, False])
def test_every_kind_of_character(tokenizers, lower):
    """All that decompose or change case, the ends of the ideographs' ranges, and a sample of the others."""
    codes = {code for code in range(0x30000) if unicodedata.normalize("NFD", chr(code).lower()) != chr(code)}
    codes -= set(range(0xAC80, 0xD7A4))  # most of Hangul's syllables
    codes |= {*range(0x3100), *range(0, 0x110000, 997)}
    codes |= {end + step for ends in reference.IDEOGRAPHS for end in ends for step in (-1, 0, 1)}
    lines = [f"a{chr(code)}b" for code in sorted(codes - {10, 13, *range(0xD800, 0xE000)})]
    assert encoded(tokenizers[lower], lines) == by_the_rules(tokenizers[lower], lines, lower)


@given(
    st.lists(st.text("abcdAΣ\u03bfδ\u039fΔ北. \t'\u0301\u0345\u200b\u00a0\u2000", max_size=12), min_size=1),
    st.booleans(),
)
def test_against_the_rules(tokenizers, lines, lower):
    assert encoded(tokenizers[lower], lines) == by_the_rules(tokenizers[lower], lines, lower)


@pytest.mark.parametrize("seed", [0, -7, 2**70])
def test_the_draws_are_python_s(seed):
    ours, theirs = np.arange(3000), list(range(3000))
    shuffle(generator_of(seed), ours)
    random.Random(seed).shuffle(theirs)
    assert ours.tolist() == theirs
