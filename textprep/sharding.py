"""`text shard`: from articles to training and test shards with about equally many sentences."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from clickprep_core.errors import InputError, percentage, plural
from clickprep_core.progress import log, progress
from clickprep_core.tasks import tracked
from clickprep_core.text.source import Source
from textprep.articles import articles, sentences
from textprep.corpus import TEXT_SUFFIX, stored_bytes, text_files, text_source
from textprep.output import PlainFolder, require_replaceable

_ARTICLE_FILES = rf"{TEXT_SUFFIX}|^wiki_\d+"  # the second is how WikiExtractor names them
_STALLED_ROUNDS = 4  # after so many with the same number of articles left, training's cap grows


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
            paths = [
                path
                for path in text_files(given, "**/*", _ARTICLE_FILES)
                if path.parent.resolve() not in written
            ]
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
    """Write the articles as shards hold them. Gives each one's sentences, and the offsets between them."""
    lengths, offsets = array("q"), array("q", [0])
    for source in sources:
        for article in articles(source, books):
            lines = sentences(article, language)
            lengths.append(len(lines))
            offsets.append(offsets[-1] + spool.write("\n".join([*lines, "\n"]).encode()))
    return lengths, offsets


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
        """Take one of at most so many sentences. Of equally long articles the later goes first."""
        at = bisect_right(self._lengths, most) - 1
        equals = self._articles[self._lengths[at]]
        if len(equals) == 1:
            del self._lengths[at]
        self.count -= 1
        return equals.pop()


class _Group:
    """The training shards or the test shards. `share` is their sentences. Each starts with the longest article left."""

    def __init__(self, pile: _Pile, lengths: Sequence[int], shards: int, share: int) -> None:
        self._pile, self._lengths = pile, lengths
        self.shards = [[pile.take_longest()] for _ in range(shards)]
        self._counts = np.array([lengths[first] for [first] in self.shards])
        self.cap = max(share // shards, int(self._counts[0]))

    def play_round(self) -> None:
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
            training.play_round()
            test.play_round()
            advance(before - pile.count)
            left.append(pile.count)
            if left[0] == left[-1]:
                training.cap += 1
    return training.shards + test.shards
