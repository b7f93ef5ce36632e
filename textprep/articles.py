"""Reading articles, and cutting them into sentences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from sentencex import segment

from clickprep_core.errors import InputError
from clickprep_core.text.source import Source
from textprep.corpus import empty_file, numbered_lines

_DOC_START, _DOC_END = re.compile(r"<doc id=.*>"), "</doc>"
_JSON_RECORD = re.compile(r'\{\s*"[^"]*"\s*:.*\}')
_ENCLOSING = re.compile(r"""["'`()\[\]{}<>«»\u2018-\u201f\u2039\u203a\u3008-\u3011\uff08\uff09]""")
_WINDOW_CHARACTERS = 4000  # the splitter's time can grow with the square of its input
_LONG_CHARACTERS = 500  # about a record of 128 tokens


def articles(source: Source, is_book: bool) -> Iterator[str]:
    lines = ((number, text) for number, line in numbered_lines(source) if (text := line.strip()))
    if (first := next(lines, None)) is None:
        raise empty_file(source.name)
    if _JSON_RECORD.fullmatch(first[1]):
        raise InputError(f"{source.name}:{first[0]}: is JSON; save the articles as plain text, one a line")
    if _DOC_START.fullmatch(first[1]):
        yield from _wiki_articles(source, chain([first], lines))
    else:
        texts = _plain_lines(source, chain([first], lines))
        yield from [" ".join(texts)] if is_book else texts


def _plain_lines(source: Source, lines: Iterator[tuple[int, str]]) -> Iterator[str]:
    for number, text in lines:
        if _DOC_START.fullmatch(text):
            raise InputError(f"{source.name}:{number}: a <doc> follows text outside any; remove that text")
        yield text


def _wiki_articles(source: Source, lines: Iterator[tuple[int, str]]) -> Iterator[str]:
    """Read WikiExtractor's output. The first line of a `<doc>` is its title."""
    for start, opening in lines:
        if not _DOC_START.fullmatch(opening):
            raise InputError(f"{source.name}:{start}: text outside any <doc>")
        body = []
        while (text := next(lines, (0, ""))[1]) != _DOC_END:
            if not text or _DOC_START.fullmatch(text):
                raise InputError(f"{source.name}:{start}: this <doc> is never closed")
            body.append(text)
        if body[1:]:
            yield " ".join(body[1:])


def sentences(article: str, language: str) -> list[str]:
    text = " ".join(article.split())  # the splitter crashes on some spaces of several bytes
    found: list[str] = []
    start, size = 0, _WINDOW_CHARACTERS
    while start < len(text):
        window = text[start : start + size]
        parts = [part for each in segment(language, window) for part in _shortened(each, language)]
        if start + size < len(text):
            parts.pop()  # it may go on after the window
        found += parts
        start, size = start + sum(map(len, parts)), _WINDOW_CHARACTERS if parts else 2 * size
    return [sentence for part in found if (sentence := part.strip())]


def _shortened(sentence: str, language: str) -> Iterator[str]:
    """Split a long one again without its quotes and brackets.

    The splitter keeps together what those enclose, even two stray ones pages apart, and BERT would cut most of it off.
    """
    start = end = 0
    if len(sentence) > _LONG_CHARACTERS:
        for part in segment(language, _ENCLOSING.sub(" ", sentence))[:-1]:
            last_word_end, end = end + len(part.rstrip()), end + len(part)
            cut = sentence.rfind(" ", last_word_end, end) + 1 or end  # an opening mark goes with the next
            yield sentence[start:cut]
            start = cut
    yield sentence[start:]
