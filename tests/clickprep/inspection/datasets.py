"""Damaging datasets, and running the command line."""

import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from clickprep.inspection.verify.findings import DamageError

DENSE, TOKENS = 2, 4
FORMATS = ("split-binary", "norm", "raw", "parquet", "csv")


def faults_of(dataset, root=None, **options):
    """By file name relative to `root`."""
    with pytest.raises(DamageError) as raised:
        clickprep.verify(dataset, **options)
    return {path.relative_to(root or dataset).as_posix(): c for path, c in raised.value.faults.items()}


def edit_manifest(dataset, change):
    manifest = json.loads((dataset / "manifest.json").read_text())
    change(manifest)
    (dataset / "manifest.json").write_text(json.dumps(manifest))


def reseal(dataset):
    """Record the checksums of the files as they now are, so that only another check can fail."""

    def change(manifest):
        for name in manifest["files"]:
            data = (dataset / name).read_bytes()
            manifest["files"][name] = {"size": len(data), "crc32": zlib.crc32(data)}

    edit_manifest(dataset, change)


def poke(path, dtype, position, value):
    values = np.fromfile(path, dtype)
    values[position] = value
    values.tofile(path)


def edit_table(path, change, **settings):
    table = pq.read_table(path)
    columns = table.to_pydict()
    change(columns)
    pq.write_table(pa.table(columns, table.schema), path, **settings)
