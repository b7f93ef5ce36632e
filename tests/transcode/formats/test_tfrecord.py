from dataclasses import replace

import pytest

from clickprep_core.errors import InputError
from tests.transcode.formats import example_decoder
from tests.transcode.formats.datasets import SCHEMA, random_batch, rows_of, write, writer_for
from tests.transcode.formats.decoders import decode
from transcode.batch import Slot
from transcode.dataset import open_dataset
from transcode.formats.tf_example import crc32c


@pytest.mark.parametrize("function", [crc32c, example_decoder.crc32c])
def test_the_crc_is_castagnolis(function):
    assert function(b"123456789") == 0xE3069283  # its standard check value


def test_lists_whose_lengths_take_several_bytes(tmp_path):
    schema = replace(SCHEMA, slots=(Slot("long", 2**40, 0, 3000), Slot("short", 128, 0, 70)))
    batch = random_batch(schema, 3)
    write(tmp_path, "tfrecord", schema, {"train": batch})
    assert decode(tmp_path, "train") == rows_of(batch)


def test_every_flipped_byte_is_noticed(tmp_path):
    write(tmp_path, "tfrecord", SCHEMA, {"train": random_batch(SCHEMA, 2)}, part_files=1)
    path, dataset = tmp_path / "train/part_00000.tfrecord", open_dataset(tmp_path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        with pytest.raises(InputError, match=f"tfrecord: record {2 * at // len(whole) + 1}: bad checksum"):
            list(dataset.batches())


@pytest.mark.parametrize("format", ["tfrecord", "fuxictr"])
def test_lists_too_long_to_pad_are_refused(tmp_path, format):
    with pytest.raises(InputError, match="over its limit of 65,536; shorten history with `first: N`"):
        writer_for(tmp_path, format, replace(SCHEMA, slots=(Slot("history", 9, 0, 2**31 - 1),)), {})
