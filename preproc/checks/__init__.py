"""Checks on a finished dataset: results that are valid, but hardly what the user meant.

`doubts.with_doubts` samples the logs while they are at hand, and the manifest keeps what it finds. From then on
`check_result` needs only the dataset, so `prepare` and `inspect` give the same warnings.
"""

from __future__ import annotations

from pathlib import Path

from clickprep_core.errors import printable
from preproc.checks.columns import ManifestColumns
from preproc.checks.warnings import (
    lost_column_warnings,
    misread_warnings,
    one_class_warnings,
    trainer_warnings,
)
from transcode.manifest import Manifest


def check_result(folder: Path, manifest: Manifest) -> list[str]:
    """Word the warnings about the dataset in `folder`. There are none without the statistics of `prepare`."""
    if "tokens" not in manifest.statistics:
        return []
    columns = ManifestColumns.of(manifest)
    warnings = [
        *misread_warnings(manifest, columns),
        *lost_column_warnings(manifest, columns),
        *one_class_warnings(folder, manifest),
        *trainer_warnings(manifest, columns),
    ]
    return [printable(warning) for warning in warnings]
