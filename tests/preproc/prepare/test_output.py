"""What lands in the output folder, and what may already be there."""

import json
import zlib

import pytest
import yaml

import clickprep
from tests.reference import contents, like_criteo, make_rows, write_log
from transcode.output.folder import Folder


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log", make_rows(200))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def test_layout(log, output):
    clickprep.prepare(log, output)
    data = [
        f"{split}/{name}.bin"
        for split in ("train", "test", "validation")
        for name in ("label", "numerical", *(f"cat_{i}" for i in range(26)))
    ]
    vocabularies = [f"vocabulary/cat_{i}.parquet" for i in range(26)]
    assert set(contents(output)) == {"feature_spec.yaml", "model_size.json", *data, *vocabularies}
    spec = yaml.safe_load((output / "feature_spec.yaml").read_text())
    assert set(spec["source_spec"]) == {"train", "test"}
    sizes = {f"_c{14 + i}": spec["feature_spec"][f"cat_{i}.bin"]["cardinality"] - 1 for i in range(26)}
    assert json.loads((output / "model_size.json").read_text()) == sizes
    manifest = json.loads((output / "manifest.json").read_text())
    assert (manifest["clickprep_format_version"], manifest["recipe"]["frequency_limit"]) == (2, 15)
    for name, entry in manifest["files"].items():
        assert entry == {
            "size": (output / name).stat().st_size,
            "crc32": zlib.crc32((output / name).read_bytes()),
        }


def test_statistics(prepare, tmp_path):
    rows = [
        [str(at % 2), "-3" if at == 0 else "", token]
        for at, token in enumerate(["a"] * 150 + ["b"] * 3 + ["c", "d", ""])
    ]
    statistics = json.loads(
        (prepare(write_log(tmp_path / "log", rows), **like_criteo(1)) / "manifest.json").read_text()
    )["statistics"]
    assert statistics["clicks"] == {"train": 62, "test": 7, "validation": 9}
    assert statistics["dense"] == [{"column": 1, "missing": 155, "clipped": 1}]
    [column] = statistics["tokens"]
    assert [column[key] for key in ("cardinality", "distinct", "missing", "rare")] == [3, 4, 1, 2]
    assert column["histogram"] == {
        "lowest_count": [1, 3, 100],
        "tokens": [2, 1, 1],
        "occurrences": [2, 3, 150],
    }


def test_a_finished_job_is_not_repeated(log, output, notices):
    clickprep.prepare(log, output, frequency_limit=3)
    written = (output / "manifest.json").stat().st_mtime_ns
    assert clickprep.prepare(log, output, frequency_limit="3", workers=1).rows["train"] == 160
    assert "is up to date, going by" in notices.text
    assert "`clickprep verify`" in notices.text
    assert (output / "manifest.json").stat().st_mtime_ns == written


def test_a_dataset_with_a_lost_file_is_made_again(log, output):
    clickprep.prepare(log, output)
    expected = contents(output)
    (output / "train" / "cat_3.bin").unlink()
    clickprep.prepare(log, output)
    assert contents(output) == expected


def test_another_job_needs_overwrite_and_leaves_other_files_alone(log, output):
    clickprep.prepare(log, output)
    (output / "train" / "notes.txt").write_text("mine")
    with pytest.raises(clickprep.InputError, match="--overwrite"):
        clickprep.prepare(log, output, format="raw")
    clickprep.prepare(log, output, format="raw", overwrite=True)
    assert sorted(path.name for path in (output / "train").iterdir()) == ["data.bin", "notes.txt"]


@pytest.mark.parametrize("name", ["feature_spec.yaml", "manifest.json", "test/cat_7.bin", "train"])
def test_files_of_others_are_never_replaced(log, output, name):
    write_log(output / name, [["mine"]])
    with pytest.raises(clickprep.InputError, match=name):
        clickprep.prepare(log, output, overwrite=True)
    assert (output / name).read_text() == "mine\n"


def test_a_manifest_cannot_have_files_outside_deleted(log, output):
    clickprep.prepare(log, output)
    manifest = json.loads((output / "manifest.json").read_text())
    manifest["files"]["../log"] = {"size": 0, "crc32": 0}
    (output / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(clickprep.InputError, match="outside the dataset"):
        clickprep.open_dataset(output)
    clickprep.prepare(log, output, overwrite=True)
    assert log.exists()


def test_a_newer_format_version_is_refused(log, output):
    write_log(output / "manifest.json", [['{"clickprep_format_version": 3}']])
    with pytest.raises(clickprep.InputError, match="format version 3 is newer"):
        clickprep.prepare(log, output)


def test_a_second_run_into_one_folder_is_refused(command, log, output):
    with (first := Folder(output)).holding("first"):
        (first.staging / "work").touch()
        result = command("prepare", log, "-o", output, "--overwrite")
        assert (result.returncode, (first.staging / "work").exists()) == (2, True)
        assert "another clickprep run is writing" in result.stderr
