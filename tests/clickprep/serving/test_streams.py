"""A stream of tables is never held in memory."""

import numpy as np
import pyarrow as pa

import clickprep
from preproc.logs import tables


def test_only_a_few_batches_of_a_stream_are_held_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_GROUP_BYTES", 1 << 20)
    schema = pa.schema({"label": pa.int64(), "C1": pa.string(), "notes": pa.string()})
    before, held = pa.total_allocated_bytes(), []

    def batches():
        for number in range(200):
            held.append(pa.total_allocated_bytes() - before)
            columns = [np.arange(50) % 2, [f"t{number}"] * 50, pa.repeat("x" * 4000, 50)]  # 200 kB
            yield pa.record_batch(columns, schema=schema)

    stream = pa.RecordBatchReader.from_batches(schema, batches())
    manifest = clickprep.prepare(stream, tmp_path / "out", ignore="notes", split="none")
    assert (manifest.rows["train"], manifest.statistics["tokens"][0]["cardinality"]) == (10_000, 201)
    assert 200_000 < max(held) < 4_000_000  # of 40 MB
