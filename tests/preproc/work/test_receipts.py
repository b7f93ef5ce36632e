import json
import os
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest

import clickprep
from clickprep_core.checksum import Checksum
from clickprep_core.tasks import SharedItems
from clickprep_core.text.dialect import Dialect, Padding
from preproc.vocabulary.dictionary import Dictionary
from preproc.work import plain_data
from tests.reference import make_rows, write_log


def test_results_come_back_whole_and_share_what_they_shared():
    shared = SharedItems([Dictionary(Path("a/b"), 1, 2, 3, 4)])
    value = [shared, shared, {3: (None, 2**200), "x": range(2, 5)}, Dialect(",", 3, padding=Padding.ASKED)]
    *loaded, array = plain_data.loads(plain_data.dumps([*value, np.arange(6, dtype=np.int32).reshape(2, 3)]))
    assert repr(loaded) == repr(value)
    assert loaded[0] is loaded[1] and type(loaded[0]) is SharedItems
    assert (array.tolist(), array.dtype) == ([[0, 1, 2], [3, 4, 5]], np.int32)


@pytest.mark.parametrize(
    "kind", ["os:mkdir", "preproc.work.files:delete_folder", "preproc.work.files:Path", "preproc.x:Y"]
)
def test_only_our_records_are_built(kind, tmp_path):
    with pytest.raises(ValueError):
        plain_data.loads(json.dumps([[kind, str(tmp_path / "made")], ["list", [0]]]).encode())
    assert not (tmp_path / "made").exists()


def test_a_function_is_no_result():
    with pytest.raises(TypeError, match="cannot hold a method"):
        plain_data.dumps(Checksum.of_file)


def test_a_pickle_in_the_work_folder_is_thrown_away_unread(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "marker",)

    folder = tmp_path / "out/.clickprep/scratch/inputs/left"
    folder.mkdir(parents=True)
    content = pickle.dumps(Marker())
    (folder / "receipt").write_bytes(zlib.crc32(content).to_bytes(4, "little") + content)
    manifest = clickprep.prepare(write_log(tmp_path / "log", make_rows(10)), tmp_path / "out")
    assert manifest.rows["train"] == 8
    assert not (tmp_path / "marker").exists()
