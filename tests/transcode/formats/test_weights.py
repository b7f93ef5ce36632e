from dataclasses import replace

import numpy as np
import pytest

import clickprep
from clickprep_core.errors import InputError
from tests.transcode.formats.datasets import SCHEMA, random_batch, read, rows_of, write
from transcode.formats.options import InputOptions

WEIGHTED = replace(SCHEMA, weight="w")
SPEC = """
feature_spec: {y: {}, w: {}, user: {cardinality: 5}}
source_spec:
  train:
    - {type: csv, features: [w], files: [weights.csv]}
    - {type: csv, features: [user, y], files: [rows.csv]}
channel_spec: {label: [y], weight: [w], categorical: [user]}
"""


def test_weights_in_a_csv_chunk_of_their_own_reach_parquet(tmp_path):
    (tmp_path / "feature_spec.yaml").write_text(SPEC)
    (tmp_path / "weights.csv").write_text("0.5\n2\n")
    (tmp_path / "rows.csv").write_text("3,1\n4,0\n")
    clickprep.transcode(tmp_path, tmp_path / "out", format="parquet")
    assert read(tmp_path / "out") == [([1], [], [[3]], 0.5), ([0], [], [[4]], 2)]
    assert clickprep.verify(tmp_path / "out").rows["train"] == 2


def test_a_weight_is_dropped_only_on_request(tmp_path):
    batch = random_batch(WEIGHTED, 5)
    write(tmp_path / "in", "parquet", WEIGHTED, {"train": batch})
    with pytest.raises(InputError, match="norm cannot hold the weight w; use parquet or csv"):
        clickprep.transcode(tmp_path / "in", tmp_path / "out", format="norm")
    options = InputOptions(ignore="weight")
    clickprep.transcode(tmp_path / "in", tmp_path / "out", format="norm", input_options=options)
    assert read(tmp_path / "out") == rows_of(replace(batch, weights=None))


def test_default_names_keep_the_weight(tmp_path):
    batch = random_batch(WEIGHTED, 5)
    write(tmp_path / "in", "parquet", WEIGHTED, {"train": batch})
    clickprep.transcode(tmp_path / "in", tmp_path / "out", format="parquet", default_names=True)
    assert read(tmp_path / "out") == rows_of(batch)


def test_synth_does_not_drop_a_spec_s_weight(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    with pytest.raises(InputError, match="weights are not generated"):
        clickprep.synth(tmp_path / "out", rows=10, format="parquet", feature_spec=tmp_path / "spec.yaml")


def test_csv_refuses_a_weight_that_is_not_finite(tmp_path):
    batch = replace(random_batch(WEIGHTED, 2), weights=np.float32([1, np.inf]))
    with pytest.raises(InputError, match="train, row 2: w holds inf"):
        write(tmp_path, "csv", WEIGHTED, {"train": batch})
