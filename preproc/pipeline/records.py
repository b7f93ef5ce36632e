"""What an executor is given, and what it gives back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from clickprep_core.checksum import Checksum
from preproc.engines.contract import Engine
from preproc.features.plan import FeaturePlan
from preproc.features.steps.ids import Vocab
from preproc.features.steps.reading import Token
from preproc.features.syntax import write_steps
from preproc.logs.source import LogSource
from preproc.shuffle.host import Shuffler, StoredPart
from preproc.shuffle.stages import Written
from preproc.vocabulary.saved import SavedTransform
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardResult, Stages
from transcode.batch import Schema
from transcode.fingerprint import fingerprint_of
from transcode.statistics import VocabularyStatistics


@dataclass(frozen=True)
class Pipeline:
    """All that decides the rows of a dataset."""

    features: FeaturePlan
    source: LogSource  # each log's `tokens` are the positions of `features.columns`
    saved: SavedTransform | None
    dense_type: str  # in which the format stores dense values
    writes_rows: bool  # `fit` does not


@dataclass(frozen=True)
class Run:
    """A job that is under way."""

    engine: Engine
    scratch: Scratch
    staging: Path

    def stages(self, rows: int, fields: int) -> Stages:
        return Stages.of(self.engine, self.scratch, rows, fields)


@dataclass(frozen=True)
class StagedVocabulary:
    name: str  # of its file
    checksum: Checksum
    statistics: VocabularyStatistics
    digest: str | None = None  # of its tokens, unless it is a copy


@dataclass
class Tallies:
    """By feature, over the kept rows. A feature that was not looked at has no entry."""

    missing: Counter[str] = field(default_factory=Counter)
    clipped: Counter[str] = field(default_factory=Counter)
    longest: dict[str, int] = field(default_factory=dict)  # of its lists
    unknown_rows: dict[str, list[int]] = field(default_factory=dict)  # by split
    items: dict[str, list[int]] = field(default_factory=dict)  # by split
    clicks: dict[str, list[int]] = field(default_factory=dict)  # by split, of the labels after the first

    def add(self, other: Tallies) -> None:
        """Add those of other rows, as they were read."""
        self.missing.update(other.missing)
        self.clipped.update(other.clipped)
        for name, length in other.longest.items():
            self.longest[name] = max(self.longest.get(name, 0), length)


@dataclass(frozen=True)
class Encoded:
    """A job's rows once they have their ids, ready to be shuffled and written."""

    features: FeaturePlan  # fitted
    vocabularies: dict[str, StagedVocabulary]  # by their names in the plan
    shards: Sequence[ShardResult]
    split_rows: dict[str, int]  # that `where` kept
    rows: dict[str, int]  # that `negatives` kept of those
    parts: Sequence[StoredPart]
    shuffler: Shuffler
    tallies: Callable[[Written | None], Tallies]  # given what writing found, if there was any
    longest: dict[str, int] = field(default_factory=dict)  # list of each feature
    bucket_cuts: Sequence[int] = ()  # positions at which the shuffle must begin a bucket
    shared_reader_rows: int | None = None

    @property
    def schema(self) -> Schema:
        sizes = {name: each.statistics["cardinality"] for name, each in self.vocabularies.items()}
        return self.features.schema(sizes, self.longest)

    @property
    def vocabulary_digest(self) -> str:
        """Equal digests mean that ids stand for the same things. Other ways to ids than a plain `vocab` count too."""
        plan = self.features
        tokens = [self.vocabularies[each.name].digest for each in plan.vocabularies]
        unknown = [each.unknown for each in plan.vocabularies]
        if (
            all(each.steps == (Token(), Vocab()) for each in plan.categorical)
            and len(tokens) == len(plan.categorical)
            and not any(unknown)
        ):
            return fingerprint_of(tokens)
        return fingerprint_of(tokens, unknown, [write_steps(each)[1:] for each in plan.categorical])
