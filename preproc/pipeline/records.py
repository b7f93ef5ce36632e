"""What an executor is given, and what it gives back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickprep_core.arrow_arrays import is_null, list_lengths, to_numpy
from clickprep_core.checksum import Checksum
from preproc.engines.contract import Engine
from preproc.features.feature import Feature
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Kind
from preproc.features.steps.ids import Vocab
from preproc.features.steps.reading import Token
from preproc.features.steps.time import Clock
from preproc.features.syntax import write_steps
from preproc.logs.log import Log
from preproc.logs.source import LogSource
from preproc.logs.values import Findings
from preproc.lookup.keyed_rows import KeyedRows
from preproc.shuffle.host import Shuffler, StoredPart
from preproc.shuffle.stages import Written
from preproc.vocabulary.saved import SavedTransform
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardResult, Stages
from transcode.batch import Schema
from transcode.fingerprint import fingerprint_of
from transcode.statistics import VocabularyStatistics


@dataclass(frozen=True)
class JoinedTable:
    """A side table that has been read. Its `repr` says all that its rows depend on."""

    logs: tuple[Log, ...]
    clock: Clock | None  # that read `as_of`
    is_stored: bool  # it is a dataset's copy
    path: Path = field(repr=False)  # of its keyed rows, which last as long as the job


def open_tables(tables: Mapping[str, JoinedTable]) -> dict[str, KeyedRows]:
    return {name: KeyedRows.at(table.path, table.is_stored) for name, table in tables.items()}


@dataclass(frozen=True)
class GivenVocabulary:
    """The tokens that a vocabulary starts from."""

    tokens: int
    digest: str
    path: Path  # of a vocabulary file, which lasts as long as the job


@dataclass(frozen=True)
class Pipeline:
    """All that decides the rows of a dataset."""

    features: FeaturePlan
    source: LogSource  # each log's `tokens` are the positions of `features.columns`
    saved: SavedTransform | None
    dense_type: str  # in which the format stores dense values
    writes_rows: bool  # `fit` does not
    tables: Mapping[str, JoinedTable]  # of the plan's joins
    given: Mapping[str, GivenVocabulary]  # by the vocabulary's name

    @property
    def counts_tokens(self) -> bool:
        """False under `--vocabulary`, which keeps the saved vocabularies as they are."""
        return self.saved is None or self.saved.is_extended

    @property
    def split_description(self) -> str:
        return (self.features.split or self.source.split_rule).description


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


@dataclass(frozen=True)
class KeyedFile:
    """A staged file of keyed rows: a step's state, or a table."""

    name: str
    keys: int
    rows: int
    checksum: Checksum


@dataclass
class Tallies:
    """Counts over the kept rows, by feature. A feature that was not looked at has no entry."""

    missing: Counter[str] = field(default_factory=Counter)
    clipped: Counter[str] = field(default_factory=Counter)
    longest: dict[str, int] = field(default_factory=dict)  # of its lists
    unknown_rows: dict[str, list[int]] = field(default_factory=dict)  # by split
    items: dict[str, list[int]] = field(default_factory=dict)  # by split
    clicks: dict[str, list[int]] = field(default_factory=dict)  # by split, of the labels after the first
    # By table, and "rows" for a join or "items" for `look_up`:
    looked_up: Counter[tuple[str, str]] = field(default_factory=Counter)
    matched: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The rows with a key that meet a past's `where`, kept or not:
    taken: Counter[str] = field(default_factory=Counter)

    def note(self, feature: Feature, values: Any, findings: Findings) -> None:
        """Add what some of a feature's steps have made of a block."""
        name, missing = feature.name, findings.missing
        if feature.kind == Kind.ID_LIST and isinstance(values, pa.ListArray):
            missing = _missing_items(values.flatten())
            self.longest[name] = max(self.longest.get(name, 0), int(list_lengths(values).max(initial=0)))
        self.missing[name] += missing
        self.clipped[name] += findings.clipped
        for table, (keys, matched) in findings.matches.items():
            self.looked_up[table, "items"] += keys
            self.matched[table, "items"] += matched

    def add_later(self, parts: Sequence[Tallies]) -> None:
        """Add the tallies of the same rows after more steps. Their figures on lists replace the earlier ones."""
        for name in {name for each in parts for name in each.longest}:
            self.longest[name] = self.missing[name] = 0
        for each in parts:
            self.add(each)

    def add(self, other: Tallies) -> None:
        """Add the tallies of other rows. Those that go by split are not added, as they are made last."""
        self.missing.update(other.missing)
        self.clipped.update(other.clipped)
        self.looked_up.update(other.looked_up)
        self.matched.update(other.matched)
        self.taken.update(other.taken)
        for name, length in other.longest.items():
            self.longest[name] = max(self.longest.get(name, 0), length)


def _missing_items(items: pa.Array) -> int:
    if isinstance(items, pa.DictionaryArray) and items.dictionary.null_count:
        return int(is_null(items.dictionary)[to_numpy(items.indices)].sum())
    return int(items.null_count)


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
    longest: dict[str, int] = field(default_factory=dict)  # each feature's longest list
    bucket_cuts: Sequence[int] = ()  # positions at which the shuffle must begin a bucket
    shared_reader_rows: int | None = None
    keyed_files: Sequence[KeyedFile] = ()  # the tables and the state
    times: dict[str, list[int]] = field(default_factory=dict)  # each split's first and last, in microseconds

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
        is_plain = all(each.steps == (Token(), Vocab()) for each in plan.categorical) and not any(unknown)
        if is_plain and len(tokens) == len(plan.categorical):
            return fingerprint_of(tokens)
        return fingerprint_of(tokens, unknown, [write_steps(each)[1:] for each in plan.categorical])
