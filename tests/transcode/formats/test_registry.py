"""The records of the formats against what their writers do, and the options that follow from them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from clickprep.cli import cli
from clickprep_core.errors import InputError
from tests.transcode.formats.datasets import SCHEMA, random_batch, read, rows_of, write, writer_for
from transcode.batch import Slot
from transcode.formats.options import FormatOptions, InputOptions
from transcode.formats.registry import FORMATS, Holds


def rows_that_need(content):
    schema = {
        Holds.SEVERAL_LABELS: replace(SCHEMA, labels=("click", "buy")),
        Holds.FIXED_MULTI_HOT: replace(SCHEMA, slots=(Slot("tags", 9, 2, 2),)),
        Holds.RAGGED_MULTI_HOT: replace(SCHEMA, slots=(Slot("tags", 9, 0, 2),)),
        Holds.WEIGHTS: replace(SCHEMA, weight="w"),
    }.get(content, SCHEMA)
    batch = random_batch(schema, 2)
    batch.dense[:] = 1e6 if content == Holds.FLOAT32_DENSE else 1
    batch.labels[:] = 0.5 if content == Holds.FLOAT_LABELS else 1
    return schema, batch


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("content", [each for each in Holds if each])
def test_a_format_holds_what_its_record_says_and_else_names_those_that_do(tmp_path, name, content):
    schema, batch = rows_that_need(content)
    if content in FORMATS[name].holds:
        write(tmp_path, name, schema, {"train": batch})
        assert read(tmp_path) == rows_of(batch)
    else:
        with pytest.raises(InputError) as refusal:
            write(tmp_path, name, schema, {"train": batch})
        suggested = str(refusal.value).rpartition(" use ")[2].replace(" or ", ", ").split(", ")
        assert suggested == [other.name for other in FORMATS.values() if content in other.holds]


def test_suggested_formats_hold_the_whole_schema(tmp_path):
    schema = replace(SCHEMA, slots=(Slot("pair", 9, 2, 2), Slot("tags", 9, 0, 2)))
    with pytest.raises(
        InputError, match=r"pair is multi-hot, which csv cannot hold; use norm, parquet, tfrecord or fuxictr$"
    ):
        writer_for(tmp_path, "csv", schema, {})


def test_a_refusal_of_ragged_lists_names_the_step_that_pads_them(tmp_path):
    with pytest.raises(
        InputError, match=r"tags holds 0 to 2 ids .* `pad: N`, or use norm, parquet, tfrecord or fuxictr$"
    ):
        writer_for(tmp_path, "raw", replace(SCHEMA, slots=(Slot("tags", 9, 0, 2),)), {})


def test_help_gives_each_options_formats_and_defaults():
    help = " ".join(CliRunner().invoke(cli, ["transcode", "--help"]).output.split())
    assert "norm, raw, parquet: width of keys. [default: 32 for norm and raw; 64 for parquet]" in help
    assert "--checksum / --no-checksum norm: a check byte per record. [default: on]" in help


@pytest.mark.parametrize("command", ["transcode", "synth", "verify", "inspect"])
def test_help_has_headings(command):
    assert "Other options:" in CliRunner().invoke(cli, [command, "--help"]).output


def test_options_take_numpy_values_paths_and_single_items():
    given = InputOptions(
        label="y", ignore={"a"}, slot_sizes=np.array([5, 2**40]), nnz=np.int8(2), dense_dim=np.uint8(0)
    )
    plain = InputOptions(label=("y",), ignore=("a",), slot_sizes=(5, 2**40), nnz=(2,), dense_dim=0)
    assert repr(given) == repr(plain)  # fingerprints are made from this
    assert InputOptions(nnz=range(1, 3)).nnz == InputOptions(nnz=map(np.int64, [1, 2])).nnz == (1, 2)
    options = FormatOptions(path_prefix=Path("/data"), part_files=np.int64(3))
    assert repr(options) == repr(FormatOptions(path_prefix="/data", part_files=3))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (FormatOptions, {"key_bits": 16}, "--key-bits: expected one of 32, 64, found 16"),
        (FormatOptions, {"key_bits": 32.0}, "--key-bits: expected one of 32, 64, found 32.0"),
        (FormatOptions, {"raw_layout": "f"}, "--raw-layout: expected one of float, int"),
        (FormatOptions, {"part_files": 0}, "--part-files: expected a whole number above 0, found 0"),
        (FormatOptions, {"part_files": True}, "--part-files: expected a whole number above 0, found True"),
        (FormatOptions, {"checksum": "no"}, "--checksum: expected true or false, found 'no'"),
        (FormatOptions, {"path_prefix": ""}, "--path-prefix: expected a path, found ''"),
        (FormatOptions, {"path_prefix": "a\nb"}, "--path-prefix: expected a path"),
        (InputOptions, {"key_bits": 8}, "--input-key-bits: expected one of 32, 64"),
        (InputOptions, {"dense_dim": -1}, "--dense-dim: expected a whole number from 0 to 1,048,576"),
        (InputOptions, {"nnz": [1, 1.5]}, "--nnz: expected a list, each item a whole number from 1"),
        (InputOptions, {"slot_sizes": [2**64]}, "--slot-sizes: expected a list, each item a whole number"),
    ],
)
def test_bad_option_values(kind, options, message):
    with pytest.raises(InputError, match=message):
        kind(**options)
