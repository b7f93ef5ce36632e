"""Writing and publishing generated files, with a manifest that records the best possible AUC."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from clickprep.synthetic.rows import Histogram, SyntheticRows, best_auc, empty_histogram
from clickprep_core.checksum import Checksum
from clickprep_core.durable import sync_file
from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from transcode.batch import Schema
from transcode.fingerprint import Spelled, fingerprint_of, if_set, spelled
from transcode.manifest import Manifest
from transcode.output.sink import Sink

# Raise it with any change to the rows that a seed gives, so that older output is not called up to date.
_GENERATOR_VERSION = 1

Generated = tuple[dict[str, Checksum], dict[str, Histogram]]  # the files, and a histogram per split
_TRIAL_BYTES = 8 << 20
_SURE_PERCENT = (
    90  # a size that was worked out from a trial refuses a run only if this much of it does not fit
)


@dataclass(frozen=True)
class RowSize:
    """Tells how much of the disk rows take."""

    most_bytes: int
    # Writes so many rows to a folder and returns their bytes. Without it, `most_bytes` is exact.
    write_trial: Callable[[Path, int], int] | None = None

    def require_space(self, rows: int, staging: Path, output: Sink) -> None:
        needed = surely_needed = rows * self.most_bytes
        free = shutil.disk_usage(staging).free
        if needed > free and self.write_trial and free > _TRIAL_BYTES:
            trial_rows = min(rows, max(_TRIAL_BYTES // self.most_bytes, 1))
            with tempfile.TemporaryDirectory(dir=staging) as folder:
                needed = self.write_trial(Path(folder), trial_rows) * rows // trial_rows
            surely_needed = needed * _SURE_PERCENT // 100
        if needed > free:
            message = (
                f"{output}: {rows:,} rows take about {format_size(needed)}, and {format_size(free)} is free"
            )
            if surely_needed > free:
                raise InputError(f"{message}; ask for fewer rows, or choose another disk")
            log.warning(message)


class Lines(NamedTuple):
    text: Any  # a buffer, which the next block may reuse
    rows: int
    histogram: Histogram


class RawFile(NamedTuple):
    name: str
    rows: int
    blocks: Callable[[], Iterable[Lines]]


def write_raw_files(folder: Path, files: Sequence[RawFile], workers: int, output: Sink) -> Generated:
    """One thread writes each file, and offers it to `output` when it is whole."""

    def write(raw: RawFile) -> tuple[Checksum, Histogram]:
        checksum, histogram = Checksum(), empty_histogram()
        with (folder / raw.name).open("wb") as file:
            for lines in raw.blocks():
                file.write(lines.text)
                checksum = checksum.extended(lines.text)
                histogram += lines.histogram
                heartbeat(lines.rows)
        if output.sync:
            sync_file(folder / raw.name)
        output.offer(raw.name, checksum)
        return checksum, histogram

    stage = Stage("generate", [partial(write, raw) for raw in files], [raw.rows for raw in files])
    checksums, histograms = zip(*run_on_threads(stage, workers), strict=True)
    names = [raw.name for raw in files]
    return dict(zip(names, checksums, strict=True)), dict(zip(names, histograms, strict=True))


def draft_manifest(source: SyntheticRows, format: str) -> Manifest:
    recipe = {
        "seed": source.seed,
        "distribution": source.alpha or "uniform",
        "features": fingerprint_of(_spelled_schema(source.schema)),
    }
    return Manifest("synth", "", format, source.counts, {}, vocabulary_digest=source.digest, recipe=recipe)


def publish(
    output: Sink,
    draft: Manifest,
    write: Callable[[Path], Generated],
    *,
    names: Iterable[str],
    row_size: RowSize,
    overwrite: bool,
    staged_rows: Callable[[], int] | None = None,
) -> Manifest:
    """Run `write`, complete `draft` and commit. `names` are checked to be free before the work starts.

    `staged_rows` gives the most rows that lie on the disk at once, if that may be fewer than all. It is a function,
    as only an output that is held knows whether it uploads files early.
    """
    fingerprint = _fingerprint(draft)
    with output.holding(fingerprint, overwrite=overwrite, needs_utf8=False) as finished:
        if finished:
            return finished
        output.require_free(names)
        rows = staged_rows() if staged_rows else sum(draft.rows.values())
        row_size.require_space(rows, output.staging, output)
        files, histograms = write(output.staging)
        # A trainer reports the AUC on test, so that is the one to compare with.
        on_test = best_auc(histograms.get("test", empty_histogram()))
        auc = on_test or best_auc(sum(histograms.values(), empty_histogram()))
        manifest = replace(draft, fingerprint=fingerprint, files=files, statistics={"best_auc": auc})
        output.commit(manifest)
    size = format_size(manifest.size)
    best = "" if auc is None else f"; best possible AUC {auc:.4f}"
    log.info(f"wrote {sum(draft.rows.values()):,} rows ({draft.format}, {size}) to {output}{best}")
    return manifest


def _fingerprint(draft: Manifest) -> str:
    """The constant fields are part of the fingerprints that datasets have stored."""
    settings = spelled(
        "Manifest",
        command="synth",
        fingerprint="",
        format=draft.format,
        rows=draft.rows,
        files={},
        format_options=draft.format_options,
        labelled=True,
        vocabulary_digest=draft.vocabulary_digest,
        recipe=draft.recipe,
        inputs=[],
        engine=None,
        device=None,
        statistics={},
    )
    return fingerprint_of(_GENERATOR_VERSION, settings)


def _spelled_schema(schema: Schema) -> Spelled:
    slots = tuple(
        spelled(
            "Slot",
            name=slot.name,
            cardinality=slot.cardinality,
            min_hot=slot.min_hot,
            max_hot=slot.max_hot,
            **if_set(vocabulary=slot.vocabulary),
        )
        for slot in schema.slots
    )
    return spelled(
        "Schema", labels=schema.labels, dense=schema.dense, slots=slots, **if_set(weight=schema.weight)
    )
