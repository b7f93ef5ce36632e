import json

import pyarrow.parquet as pq
import pytest
import yaml

import clickprep
from clickprep_core.errors import InputError
from tests.transcode.formats.datasets import SCHEMA, random_batch, read, rows_of, write
from transcode.batch import Schema, Slot
from transcode.formats.fuxictr import column_names


def test_slots_that_share_a_vocabulary_share_a_table_with_room_for_padding(tmp_path):
    slots = Slot("user", 7), Slot("item", 5, vocabulary="items"), Slot("seen", 5, 0, 3, "items")
    schema = Schema(("click",), ("price",), slots)
    write(tmp_path / "shop", "fuxictr", schema, {"train": random_batch(schema, 9)})
    table = {"source": "", "vocab_size": 6, "padding_idx": 0}
    sequence = {"type": "sequence", "max_len": 3, "feature_encoder": "layers.MaskedAveragePooling()"}
    assert json.loads((tmp_path / "shop/feature_map.json").read_text()) == {
        "dataset_id": "shop",
        "num_fields": 4,
        "total_features": 14,
        "input_length": 6,
        "labels": ["click"],
        "features": [
            {"price": {"source": "", "type": "numeric"}},
            {"user": {"source": "", "type": "categorical", "vocab_size": 7}},
            {"item": {**table, "type": "categorical"}},
            {"seen": {**table, **sequence, "share_embedding": "item"}},
        ],
    }


def test_a_slot_reads_the_same_when_the_sequence_that_shares_its_table_is_left_out(tmp_path):
    schema = Schema(("y",), (), (Slot("item", 5, vocabulary="items"), Slot("seen", 5, 0, 3, "items")))
    batch = random_batch(schema, 9)
    write(tmp_path, "fuxictr", schema, {"train": batch})
    spec = yaml.safe_load((tmp_path / "feature_spec.yaml").read_text())
    spec["channel_spec"]["categorical"].remove("seen")
    (tmp_path / "feature_spec.yaml").write_text(yaml.safe_dump(spec))
    assert read(tmp_path) == [(label, dense, ids[:1]) for label, dense, ids in rows_of(batch)]


def test_the_config_names_the_folder_as_the_trainer_will_see_it(tmp_path):
    write(tmp_path, "fuxictr", SCHEMA, {"train": random_batch(SCHEMA, 1)}, path_prefix="/mnt/a[1]/2026/")
    assert yaml.safe_load((tmp_path / "dataset_config.yaml").read_text()) == {
        "2026": {
            "data_root": "/mnt/a[1]",
            "data_format": "parquet",
            "streaming": True,
            "train_data": "/mnt/a[[]1]/2026/train",
            "valid_data": None,
            "test_data": None,
        }
    }


def test_names_change_only_where_they_must():
    assert column_names(["a.b", "a_b", "cat_0.bin", "type", "größe"]) == {
        "a.b": "a_b_",
        "a_b": "a_b",
        "cat_0.bin": "cat_0",
        "type": "feature_type",
        "größe": "größe",
    }


@pytest.mark.torch
def test_no_name_clashes_with_an_attribute_of_torchs():
    from torch import nn

    modules = nn.ModuleDict()
    names = column_names(dir(modules))
    for name in names.values():
        modules[name] = nn.Identity()
    assert len(modules) == len(names)


def test_the_config_is_not_taken_for_the_spec(tmp_path):
    batch = random_batch(SCHEMA, 3)
    write(tmp_path / "in", "raw", SCHEMA, {"train": batch})
    clickprep.transcode(tmp_path / "in", tmp_path / "out", format="fuxictr", spec_name="other.yaml")
    assert read(tmp_path / "out") == rows_of(batch)
    with pytest.raises(InputError, match="give the spec another name"):
        clickprep.transcode(
            tmp_path / "in", tmp_path / "x", format="fuxictr", spec_name="dataset_config.yaml"
        )


def test_the_zeros_of_pad_are_padding_and_unknown_items_before_them_stay_unknown(tmp_path):
    (tmp_path / "log.csv").write_text("y,seen\n0,a|b\n1,rare|a\n0,\n1,a|odd|b|a\n")
    steps = [{"split": "|"}, "vocab", {"pad": 4}]
    recipe = {"labels": "y", "features": {"seen": steps}, "frequency_limit": 2, "split": "none"}
    for format in ("fuxictr", "raw"):
        clickprep.prepare(
            tmp_path / "log.csv", tmp_path / format, recipe=recipe, format=format, shuffle=False
        )
    clickprep.transcode(tmp_path / "raw", tmp_path / "transcoded", format="fuxictr")
    for folder in (tmp_path / "fuxictr", tmp_path / "transcoded"):
        stored = pq.read_table(folder / "train")["seen"].to_pylist()
        assert stored == [[1, 2, 0, 0], [3, 1, 0, 0], [0, 0, 0, 0], [1, 3, 2, 1]]
        assert read(folder) == read(tmp_path / "raw")
        assert clickprep.verify(folder).rows["train"] == 4
