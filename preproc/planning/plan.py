"""The Plan: all that is decided about a job before any work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from clickprep_core.machine import format_size
from clickprep_core.text.source import Source
from preproc.engines import copies_logs
from preproc.engines.placement import Placement
from preproc.features.recipe import Recipe
from preproc.job import Job
from preproc.planning.disk import DiskNeed, free_bytes
from preproc.planning.fingerprint import spelled_log
from preproc.planning.matching import ColumnRoles
from preproc.vocabulary.saved import SavedVocabulary
from transcode.batch import Schema
from transcode.fingerprint import fingerprint_of, spelled_options
from transcode.formats.options import FormatOptions
from transcode.output.sink import Sink
from transcode.writer import DatasetWriter

if TYPE_CHECKING:
    from preproc.features.plan import FeaturePlan

_TYPICAL_CARDINALITY = 10_000
_MOST_FILES_SHOWN = 30
_CLUSTERS = ("spark", "dask")  # their workers upload nothing


@dataclass(frozen=True)
class Plan:
    job: Job
    recipe: Recipe
    layout: ColumnRoles
    saved: SavedVocabulary | None
    output: Sink
    format: str
    format_options: FormatOptions
    placement: Placement
    features: FeaturePlan | None = None  # if the job goes through the steps of `preproc.derived`
    # The digests of the logs that were tables, by path.
    tables: Mapping[str, str] = field(default_factory=dict)
    writes_rows: bool = True  # `fit` does not

    @property
    def fingerprint(self) -> str:
        """Of all that decides the output. The placement does not."""
        vocabulary: Any = self.saved and self.saved.manifest.vocabulary_digest
        if self.saved and self.saved.is_extended:
            vocabulary = "extends", vocabulary
        recipe = {name: str(value) for name, value in self.recipe.recorded().items()}
        written = (
            self.format,
            spelled_options(self.format_options),
            self.format_options.listed_folder(self.format, self.output),
        )
        logs = tuple(
            replace(log, source=Source("", 0, self.tables[log.source.location]))
            if log.source.location in self.tables
            else log
            for log in self.job.logs
        )
        return fingerprint_of(
            1, list(map(spelled_log, logs)), recipe, vocabulary, written if self.writes_rows else None
        )

    @property
    def keeps_vocabulary(self) -> bool:
        return self.saved is not None and not self.saved.is_extended

    def schema(self, cardinality: int) -> Schema:
        """As far as it is known before any work, with a guess at the vocabularies' size."""
        if self.features is None:
            return Schema.with_default_names(
                self.job.features.dense_count, [cardinality] * self.job.token_count
            )
        return self.features.schema({each.name: cardinality for each in self.features.vocabularies}, {})

    def writer(self, schema: Schema, rows: dict[str, int]) -> DatasetWriter:
        return DatasetWriter(self.output.staging, self.output, self.format, self.format_options, schema, rows)

    def counted_rows(self, sizes: Mapping[str, int]) -> int:
        """How many rows tokens are counted over, given the rows of each split."""
        return 0 if self.saved else sizes["train"] if self.job.fit_on == "train" else sum(sizes.values())

    def disk_need(self) -> DiskNeed:
        row_bytes = (
            self.writer(self.schema(_TYPICAL_CARDINALITY), {}).bytes_per_row if self.writes_rows else 0
        )
        if self.features is None:
            need = DiskNeed.estimate(self.job, copies_logs(self.placement), row_bytes)
        else:
            need = DiskNeed.estimate_derived(self.job, self.features.width, row_bytes)
        if self.output.folder is None and self.writes_rows and self.placement.engine not in _CLUSTERS:
            rows = max(sum(log.estimated_rows for log in self.job.logs), 1)
            staged = self.writer(self.schema(1), {"train": rows}).staged_rows(self.placement.workers)
            need = replace(need, output=need.output * staged // rows)
        return need

    def describe_columns(self) -> str:
        if self.features is None:
            return self.layout.describe()
        return self.features.describe() + self.layout.describe_unused()

    def describe(self) -> str:
        logs, placement, need = self.job.logs, self.placement, self.disk_need()
        forms = ", ".join(f"{count} of {form}" for form, count in Counter(log.form for log in logs).items())
        files = [f"  {log.source.name}  {format_size(log.source.size)}" for log in logs]
        if len(files) > _MOST_FILES_SHOWN:
            files[_MOST_FILES_SHOWN - 2 : -1] = [f"  and {len(files) - _MOST_FILES_SHOWN + 1} more, up to"]
        sizes = self.job.split_rule.sizes([log.estimated_rows for log in logs])
        free = free_bytes(self.output.staging)
        if by_value := self.features and self.features.split:
            sizes = {"in all": sum(sizes.values())}
        lines = [
            f"files:   {forms}; {format_size(sum(log.source.size for log in logs))}",
            *files,
            f"layout:  {self.describe_columns()}",
            f"splits:  {(by_value or self.job.split_rule).description}",
            "rows:    about " + ", ".join(f"{rows:,} {split}" for split, rows in sizes.items()),
            f"output:  {self.format} in {self.output}",
            f"disk:    about {format_size(need.output)} of output ({format_size(free)} free) "
            f"and {format_size(need.scratch)} of scratch ({format_size(free_bytes(self.output.scratch))} free)",
            f"scratch: {self.output.scratch}",
            f"memory:  at most {format_size(placement.memory_limit)}, for {placement.workers} workers",
            f"engine:  {placement.engine} on the {placement.device.upper()}",
        ]
        return "\n".join(lines)
