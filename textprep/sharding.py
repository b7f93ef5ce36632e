"""`text shard`: from articles to training and test shards with about equally many sentences."""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from sentencex import segment

from clickprep_core.errors import InputError, percentage, plural
from clickprep_core.progress import log, progress
from clickprep_core.tasks import tracked
from clickprep_core.text.source import Source
from textprep.corpus import TEXT_SUFFIX, empty_file, numbered_lines, stored_bytes, text_files, text_source
from textprep.output import PlainFolder, require_replaceable

_ARTICLE_FILES = rf"{TEXT_SUFFIX}|^wiki_\d+"  # the second is how WikiExtractor names them
_STALLED_ROUNDS = 4  # if so many rounds leave the same number of articles, training's cap grows
_DOC_START, _DOC_END = re.compile(r"<doc id=.*>"), "</doc>"
_JSON_RECORD = re.compile(r'\{\s*"[^"]*"\s*:.*\}')
_ENCLOSING = re.compile(r"""["'`()\[\]{}<>«»\u2018-\u201f\u2039\u203a\u3008-\u3011\uff08\uff09]""")
_WINDOW_CHARACTERS = 4000  # the splitter's time can grow with the square of its input
_LONG_CHARACTERS = 500  # about a record of 128 tokens


def make_shards(
    input_files: Sequence[Path],
    output_dir: Path,
    *,
    dataset: str | None,
    books: bool,
    language: str,
    n_training_shards: int,
    n_test_shards: int,
    fraction_test_set: float,
    sync: bool,
) -> None:
    prefix, counts = dataset or output_dir.name, {"training": n_training_shards, "test": n_test_shards}
    if "/" in prefix or prefix.startswith("."):
        raise InputError(f"{prefix!r} cannot begin the name of a shard; give --dataset a plain name")
    names = [f"{group}/{prefix}_{group}_{at}.txt" for group, count in counts.items() for at in range(count)]
    sources, output = _find_sources(input_files, output_dir), PlainFolder(output_dir, sync=sync)
    require_replaceable((output_dir / name for name in names), sources)
    output.require_only(names)
    with output.publishing(names) as staging, (staging / "sentences").open("w+b") as spool:
        with tracked("sentences", stored_bytes(sources), "B"):
            lengths, offsets = _spool_sentences(sources, books, language, spool)
        if len(lengths) < len(names):
            raise InputError(
                f"found {plural(len(lengths), 'article')} for {len(names):,} shards, and each needs one; "
                "lower --n_training_shards and --n_test_shards"
            )
        shards = deal_articles(lengths, n_training_shards, n_test_shards, fraction_test_set)
        with progress("shards", offsets[-1], "B") as advance:
            for name, shard in zip(names, shards, strict=True):
                with (staging / name).open("wb") as file:
                    for article in shard:
                        spool.seek(offsets[article])
                        advance(file.write(spool.read(offsets[article + 1] - offsets[article])))
    in_test = sum(lengths[article] for shard in shards[n_training_shards:] for article in shard)
    log.info(
        f"wrote {plural(len(lengths), 'article')} to {len(names):,} shards in {output_dir}; "
        f"of {plural(sum(lengths), 'sentence')}, {percentage(in_test / sum(lengths))} are in test"
    )


def _find_sources(inputs: Sequence[Path], output_dir: Path) -> list[Source]:
    found: dict[Path, Source] = {}
    written = [(output_dir / group).resolve() for group in ("training", "test")]
    for given in inputs:
        paths = [given]
        if given.is_dir():
            listed = text_files(given, "**/*", _ARTICLE_FILES)
            paths = [path for path in listed if path.parent.resolve() not in written]
        if not paths:
            raise InputError(f"{given}: holds no .txt file, and none of WikiExtractor's")
        for path in paths:
            if path.resolve() in found:
                raise InputError(
                    f"{path}: is given twice, which could put an article in both training and test"
                )
            found[path.resolve()] = text_source(path)
    return list(found.values())


def _spool_sentences(
    sources: Sequence[Source], books: bool, language: str, spool: BinaryIO
) -> tuple[Sequence[int], Sequence[int]]:
    """Write the articles as shards hold them. Gives each one's number of sentences, and the offsets between them."""
    lengths, offsets = array("q"), array("q", [0])
    for source in sources:
        for article in _articles(source, books):
            lines = sentences(article, language)
            lengths.append(len(lines))
            offsets.append(offsets[-1] + spool.write("\n".join([*lines, "\n"]).encode()))
    return lengths, offsets


def _articles(source: Source, is_book: bool) -> Iterator[str]:
    filled = ((number, text) for number, line in numbered_lines(source) if (text := line.strip()))
    if (first := next(filled, None)) is None:
        raise empty_file(source.name)
    if _JSON_RECORD.fullmatch(first[1]):
        raise InputError(f"{source.name}:{first[0]}: is JSON; save the articles as plain text, one a line")
    lines = chain([first], filled)
    if _DOC_START.fullmatch(first[1]):
        yield from _wiki_articles(source, lines)
    elif is_book:
        yield " ".join(_plain_lines(source, lines))
    else:
        yield from _plain_lines(source, lines)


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
    """Split a long sentence again without its quotes and brackets.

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


class _Pile:
    """The articles that no shard has taken yet, by their number of sentences."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._articles = defaultdict(list)
        for article, length in enumerate(lengths):
            self._articles[length].append(article)
        self._lengths, self.count = sorted(self._articles), len(lengths)

    @property
    def shortest(self) -> float:
        return self._lengths[0] if self._lengths else math.inf

    def take_longest(self, most: float = math.inf) -> int:
        """Take an article of at most so many sentences. Of equally long articles the later goes first."""
        at = bisect_right(self._lengths, most) - 1
        equals = self._articles[self._lengths[at]]
        if len(equals) == 1:
            del self._lengths[at]
        self.count -= 1
        return equals.pop()


class _Group:
    """The training or the test shards, with `share` sentences in all. Each starts with the longest article left."""

    def __init__(self, pile: _Pile, lengths: Sequence[int], shards: int, share: int) -> None:
        self._pile, self._lengths = pile, lengths
        self.shards = [[pile.take_longest()] for _ in range(shards)]
        self._counts = np.array([lengths[first] for [first] in self.shards])
        self.cap = max(share // shards, int(self._counts[0]))

    def deal_round(self) -> None:
        """Let each shard that is not above the median take the longest article that fits under the cap."""
        room = self.cap - self._counts
        # No count lies between the two in the middle, so the lower one serves as the median.
        median = np.sort(self._counts)[(len(self._counts) - 1) // 2]
        may_take = (self._counts <= median) & (room >= self._pile.shortest)
        for shard in np.flatnonzero(may_take).tolist():
            if room[shard] >= self._pile.shortest:
                self.shards[shard].append(article := self._pile.take_longest(int(room[shard])))
                self._counts[shard] += self._lengths[article]


def deal_articles(
    lengths: Sequence[int], training_shards: int, test_shards: int, test_fraction: float
) -> list[list[int]]:
    """Give each shard's articles by number, training first. `lengths` has the sentences of each article."""
    pile, in_training = _Pile(lengths), int((1 - test_fraction) * sum(lengths))
    training = _Group(pile, lengths, training_shards, in_training)
    test = _Group(pile, lengths, test_shards, sum(lengths) - in_training)
    left: deque[int] = deque(maxlen=_STALLED_ROUNDS)
    with progress("deal", pile.count, "articles") as advance:
        while before := pile.count:
            training.deal_round()
            test.deal_round()
            advance(before - pile.count)
            left.append(pile.count)
            if left[0] == left[-1]:
                training.cap += 1
    return training.shards + test.shards
