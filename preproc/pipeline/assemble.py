"""A segment's finished rows: the last steps are run, and the tokens' numbers become ids."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import list_lengths, rebatched, to_arrow
from clickprep_core.checksum import Checksum
from clickprep_core.tasks import Stage
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Kind
from preproc.logs.splits import split_ranges
from preproc.pipeline.pieces import Progress, Segment, carried_column, values_column, values_in
from preproc.pipeline.records import Run, Tallies
from preproc.pipeline.token_numbers import id_table, look_up_ids
from preproc.shuffle.ragged import CARRIED, as_columns, gather_columns
from preproc.shuffle.records import ShufflePlan
from preproc.shuffle.stages import Written
from preproc.vocabulary.dictionary import EntryIds
from preproc.work.receipts import TaskFolder, release
from preproc.work.runs import Runs
from transcode.batch import SPLITS
from transcode.formats.files import whole_file
from transcode.manifest import carry_name

_CLIPPED, _UNKNOWN_ROWS, _ITEMS, _CLICKS = _TALLIED = range(4)  # the last axis of the tallies
_GROUP_ROWS = 1 << 16
_Tallied = tuple[pa.RecordBatch, NDArray[np.int64]]  # rows, and their tallies as [splits, features, 4]


@dataclass(frozen=True)
class Assembler:
    progress: Progress  # with the fitted plan
    ids: Sequence[Sequence[EntryIds]]  # of a Ranking

    def read(self, segment: Segment, from_end: int) -> Iterator[_Tallied]:
        """`from_end` is the place of the segment's chunk in the ranking."""
        plan, ordinal = self.progress.plan, segment.first_ordinal
        columns = zip(plan.vocabularies, segment.piece.chunk.dictionaries, self.ids, strict=True)
        tables = {each.name: id_table(each, own, own.ranks(ids, from_end)) for each, own, ids in columns}
        for batch in segment.read():
            is_kept = kept_rows(plan, segment, ordinal, batch)
            ordinal += len(batch)
            values, tallies = {}, {feature.name: [0] * len(_TALLIED) for feature in plan.features}
            for feature in plan.features:
                stored, tally = batch[values_column(feature)], tallies[feature.name]
                if feature.vocabulary is None:
                    values[feature.name], findings = self.progress.features[feature.name].values(batch)
                    tally[_CLIPPED], stored = findings.clipped, values[feature.name]
                else:
                    ids, is_unknown = look_up_ids(tables[feature.vocabulary], stored)
                    values[feature.name] = feature.finish(ids)
                    tally[_UNKNOWN_ROWS] = int((is_unknown & is_kept).sum())
                if feature.kind == Kind.ID_LIST:
                    tally[_ITEMS] = int(list_lengths(stored)[is_kept].sum())
            for label in plan.labels[1:]:  # writing counts those of the first
                tallies[label.name][_CLICKS] = int(np.count_nonzero(values[label.name][is_kept]))
            by_split = np.zeros((len(SPLITS), len(tallies), len(_TALLIED)), np.int64)
            by_split[SPLITS.index(segment.split)] = list(tallies.values())
            carried = {name: batch[name] for name in map(carried_column, plan.carry)}
            rows = as_columns(plan.batch(values, len(batch)), carried)
            yield rows if is_kept.all() else rows.take(to_arrow(np.flatnonzero(is_kept))), by_split


def all_tallies(plan: FeaturePlan, earlier: Tallies, written: Written | None) -> Tallies:
    """Add the assembler's tallies, which writing has summed, to those of the earlier stages."""
    tallies = Tallies()
    tallies.add(earlier)
    assembled = written.tallies.transpose(1, 2, 0).tolist() if written else []  # [features, 4, splits]
    for feature, own in zip(plan.features, assembled, strict=False):
        tallies.clipped[feature.name] += sum(own[_CLIPPED])
        tallies.unknown_rows[feature.name], tallies.items[feature.name] = own[_UNKNOWN_ROWS], own[_ITEMS]
        tallies.clicks[feature.name] = own[_CLICKS]
    return tallies


def kept_rows(
    plan: FeaturePlan, segment: Segment, first_ordinal: int, batch: pa.RecordBatch
) -> NDArray[np.bool_]:
    """Mark the rows that `negatives` keeps."""
    if plan.negatives is None or segment.split != "train":
        return np.ones(len(batch), bool)
    return plan.negatives.keeps(first_ordinal, values_in(batch, plan.labels[0]))


def count_kept(plan: FeaturePlan, segment: Segment, _: TaskFolder) -> int:
    kept, ordinal = 0, segment.first_ordinal
    for batch in segment.read([values_column(plan.labels[0])]):
        kept += int(kept_rows(plan, segment, ordinal, batch).sum())
        ordinal += len(batch)
    return kept


@dataclass(frozen=True)
class AssembledPart:
    """What the shuffle takes: consecutive rows of the dataset."""

    assembler: Sequence[Assembler]  # one, which all parts share
    segment: Segment
    from_end: int  # see Assembler.read
    first_ordinal: int  # once negatives are dropped
    rows: int

    def read(self) -> Iterator[_Tallied]:
        return self.assembler[0].read(self.segment, self.from_end)

    def release(self) -> None:
        """A piece that several segments share stays until the job ends."""
        if self.segment.rows == self.segment.piece.rows:
            release(self.segment.piece.path)


def write_carried_columns(written: Written, rows: Mapping[str, int], run: Run) -> dict[str, Checksum]:
    ranges = {carry_name(split): own for split, own in split_ranges(rows).items()}
    tasks = [
        partial(_write_split, written.runs, written.plan, own, run.staging, name)
        for name, own in ranges.items()
    ]
    return dict(zip(ranges, run.engine.run(Stage("carry", tasks, list(rows.values()))), strict=True))


def _write_split(
    runs: Sequence[Path], plan: ShufflePlan, positions: range, staging: Path, name: str
) -> Checksum:
    """Row groups have a fixed size, so that the file is the same however the rows were shuffled."""
    fields = (field for field in Runs(runs, plan.buckets).schema if field.name.startswith(CARRIED))
    schema = pa.schema([field.with_name(field.name.removeprefix(CARRIED)) for field in fields])
    batches = (
        gather_columns(runs, plan, positions.start, positions.stop, is_carried=True) if positions else ()
    )
    with whole_file(staging, name) as file, pq.ParquetWriter(file, schema) as writer:
        for batch in rebatched(batches, itertools.repeat(_GROUP_ROWS)):
            writer.write_table(pa.Table.from_arrays(batch.columns, schema=schema))
    return file.piece.checksum
