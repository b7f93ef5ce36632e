"""The Plan: all that is decided about a job before any work, and the disk space that it needs."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from clickprep_core.checks import Gate
from clickprep_core.errors import InputError, first_few, plural, printable
from clickprep_core.location import Location
from clickprep_core.machine import format_size
from clickprep_core.progress import log
from preproc.engines.contract import copies_logs
from preproc.engines.placement import Placement
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.logs.header import Header
from preproc.logs.log import Log
from preproc.logs.splits import share_out
from preproc.logs.unpacking import copied_bytes
from preproc.pipeline.executors import scratch_bytes_per_row
from preproc.pipeline.records import Pipeline
from preproc.planning.fingerprint import fingerprint_of_job
from preproc.work.stages import estimated_rows
from transcode.batch import SPLITS, Schema
from transcode.checks import Output
from transcode.fingerprint import layout_changes
from transcode.formats.options import FormatOptions, spelled_options
from transcode.formats.registry import FORMATS
from transcode.output.sink import Sink
from transcode.writer import DatasetWriter

_TYPICAL_CARDINALITY = 10_000
_MOST_FILES_SHOWN = 30
_SMALL_ROWS = 10  # by which an estimate of a small log may be off
_LEAST_SHARE_FREE = 0.5  # of the estimate, as vocabularies and compression ratios are not known in advance


@dataclass(frozen=True, repr=False)
class Plan:
    pipeline: Pipeline
    recipe: Recipe
    header: Header  # that the features' columns refer to
    output: Sink
    format: str
    format_options: FormatOptions
    placement: Placement
    table_digests: Mapping[Location, str]  # of the logs that were tables
    notes: Sequence[str]  # on what was guessed
    gate: Gate  # with what the checks have found so far

    def __repr__(self) -> str:
        features = self.pipeline.features.describe()
        return f"Plan({plural(len(self.logs), 'file')}, {features}, to {self.format})"

    @property
    def logs(self) -> tuple[Log, ...]:
        return self.pipeline.source.logs

    @property
    def fingerprint(self) -> str:
        """It covers all that decides the output, which the placement does not."""
        options = self.format_options
        written = self.format, spelled_options(options), options.listed_folder(self.format, self.output)
        changes = layout_changes(self.format, self.schema.hotness)
        layout = (*written, *changes) if self.pipeline.writes_rows else None
        return fingerprint_of_job(self.pipeline, self.recipe, layout, self.table_digests)

    def with_logs(self, logs: Iterable[Log]) -> Plan:
        source = replace(self.pipeline.source, logs=tuple(logs))
        return replace(self, pipeline=replace(self.pipeline, source=source))

    @property
    def schema(self) -> Schema:
        return early_schema(self.pipeline.features)

    def writer(self, schema: Schema, rows: dict[str, int]) -> DatasetWriter:
        return DatasetWriter(self.output.staging, self.output, self.format, self.format_options, schema, rows)

    def output_of(self, output: Output) -> Output:
        """Mark a format that only comes from the saved dataset, so that no trainer was asked for."""
        saved = self.pipeline.saved
        return replace(output, is_chosen=saved is None or saved.format != self.format)

    def estimated_output(self) -> Output:
        """Its splits count as unequal only if they plainly are. Bounds and `where` leave their sizes open."""
        features, rows = self.pipeline.features, [log.estimated_rows for log in self.logs]
        sizes = self.pipeline.source.split_rule.sizes(rows)
        if features.split and features.split.shares:
            sizes = dict(zip(SPLITS, share_out(sum(rows), features.split.shares), strict=True))
        elif features.split or features.where:
            sizes = {}
        slack = max(sizes.get("test", 0), sizes.get("validation", 0)) / 3 + _SMALL_ROWS
        return self.output_of(Output(FORMATS[self.format], self.schema, sizes, slack=slack))

    def disk_need(self) -> DiskNeed:
        pipeline, rows = self.pipeline, max(estimated_rows(self.pipeline.source), 1)
        scratch = rows * scratch_bytes_per_row(pipeline, copies_logs(self.placement))
        scratch += copied_bytes(self.logs)
        if not pipeline.writes_rows:
            return DiskNeed(scratch, 0)
        writer = self.writer(early_schema(pipeline.features, _TYPICAL_CARDINALITY), {"train": rows})
        row_bytes = writer.bytes_per_row
        if not writer.schema.is_one_hot:  # the format reckons with full lists
            row_bytes = min(row_bytes, 8 * pipeline.features.width)
        is_remote = self.placement.kind.has_remote_workers
        staged = rows if is_remote else writer.staged_rows(self.placement.workers)
        return DiskNeed(scratch, staged * row_bytes)

    def describe_columns(self) -> str:
        header, features = self.header, self.pipeline.features
        read = (*features.columns, *(self.pipeline.saved.plan.columns if self.pipeline.saved else ()))
        used = set(map(header.find, read))
        unused = [repr(header.name_of(at)) for at in range(header.width) if at not in used]
        unused += [
            f"folder key {key!r}"
            for key in header.keys
            if header.find(key) not in used and key not in (header.names or ())
        ]
        first = features.describe() + (f"; left out: {', '.join(unused)}" if unused else "")
        return "\n  ".join([first, *map(printable, self.notes)])

    def describe(self) -> str:
        logs, placement, need = self.logs, self.placement, self.disk_need()
        forms = ", ".join(f"{count} of {form}" for form, count in Counter(log.form for log in logs).items())
        files = [f"  {log.source.name}  {format_size(log.source.size)}" for log in logs]
        if len(files) > _MOST_FILES_SHOWN:
            files[_MOST_FILES_SHOWN - 2 : -1] = [f"  and {len(files) - _MOST_FILES_SHOWN + 1} more, up to"]
        sizes = self.pipeline.source.split_rule.sizes([log.estimated_rows for log in logs])
        free = free_bytes(self.output.staging)
        if self.pipeline.features.split:
            sizes = {"in all": sum(sizes.values())}
        tables = {name: [log.source.name for log in own.logs] for name, own in self.pipeline.tables.items()}
        lines = [
            f"files:   {forms}; {format_size(sum(log.source.size for log in logs))}",
            *files,
            *(f"table:   {name}, from {first_few(own)}" for name, own in tables.items()),
            f"layout:  {self.describe_columns()}",
            f"splits:  {self.pipeline.split_description}",
            "rows:    about " + ", ".join(f"{rows:,} {split}" for split, rows in sizes.items()),
            f"output:  {self.format} in {self.output}",
            f"disk:    about {format_size(need.output)} of output ({format_size(free)} free) "
            f"and {format_size(need.scratch)} of scratch ({format_size(free_bytes(self.output.scratch))} free)",
            f"scratch: {self.output.scratch}",
            f"memory:  at most {format_size(placement.memory_limit)}, for {placement.workers} workers",
            f"engine:  {placement.engine} on the {placement.device.upper()}",
        ]
        return "\n".join(lines)


def early_schema(features: FeaturePlan, cardinality: int = 1) -> Schema:
    """Give the schema as far as it is known before any work, with one size for all vocabularies."""
    return features.schema({each.name: cardinality for each in features.vocabularies}, {})


@dataclass(frozen=True)
class DiskNeed:
    scratch: int
    output: int

    def check(self, scratch: Path, staging: Path) -> None:
        """What an earlier run left in these folders counts as available."""
        needs = [([scratch], self.scratch), ([staging], self.output)]
        if _existing(scratch).stat().st_dev == _existing(staging).stat().st_dev:
            needs = [([staging, scratch], self.scratch + self.output)]
        for folders, need in needs:
            available = free_bytes(folders[0])
            if available < need:
                left = (path for folder in folders for path in folder.rglob("*") if path.is_file())
                available += sum(path.stat().st_size for path in left)
            message = (
                f"the job needs about {format_size(need)} on the disk of {_existing(folders[0])}, which has "
                f"{format_size(available)} free; make room, or point --scratch or -o at another disk"
            )
            if available < _LEAST_SHARE_FREE * need:
                raise InputError(message)
            if available < need:
                log.warning(message)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
