import json
import shlex

import pytest

import clickprep
from transcode.formats.options import FormatOptions
from transcode.formats.registry import FORMATS
from transcode.trainer_hints import trainer_hint


def hint(tmp_path, format, **options):
    folder = tmp_path / "it's $mine"
    settings = {"slot_sizes": [5, 300], "format_options": FormatOptions(**options)}
    clickprep.synth(folder, rows=20, format=format, **settings)
    return str(folder), trainer_hint(folder).splitlines()


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_with_a_trainer_has_a_hint(tmp_path, format):
    _, lines = hint(tmp_path, format)
    assert [line.partition(":")[0] for line in lines[:1]] == list(filter(None, [FORMATS[format].trainer]))


def test_logs_have_no_hint(tmp_path):
    clickprep.synth(tmp_path, rows=5, format="criteo")
    assert trainer_hint(tmp_path) == ""


@pytest.mark.parametrize(("sizes", "source"), [(None, "in_memory_binary"), ([2, 1], "synthetic_multi_hot")])
def test_torchrecs_flags(tmp_path, sizes, source):
    folder, (_, flags, note) = hint(tmp_path, "npy", multi_hot_sizes=sizes)
    assert shlex.split(flags) == [f"--{source}_criteo_path", folder, "--num_embeddings_per_feature", "5,300"]
    assert note.endswith("13 dense and 26 categorical features; change those to 13 and 2")


def test_tensorflows_tables_have_room_for_the_added_one(tmp_path):
    folder, (_, flags, _) = hint(tmp_path, "tfrecord")
    task = json.loads(shlex.split(flags)[1])["task"]
    assert task["train_data"] == {"input_path": f"{folder}/train/*.tfrecord"}
    assert (task["model"]["vocab_sizes"], task["model"]["multi_hot_sizes"]) == ([6, 301], [1, 1])
