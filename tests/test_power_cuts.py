"""Wherever the power is cut, a manifest stands only over whole files, and a rerun gives the right bytes."""

import random
import zlib
from functools import partial

import pytest

import clickprep
from clickprep.synthetic.spec_csv import fill_csv_files
from clickprep_core.checksum import Checksum
from tests.object_stores.memory import files_in, synth
from tests.power_cuts import Disk
from tests.reference import make_rows, write_log
from transcode import writer
from transcode.formats.registry import FORMAT_NAMES


@pytest.fixture(autouse=True)
def _two_parts(monkeypatch):
    monkeypatch.setattr(writer, "FEWEST_PARTS", 2)
    monkeypatch.setattr(writer, "LEAST_SHARED_PART_ROWS", 1)


@pytest.fixture
def output(tmp_path):
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk" / "new" / "output"


def require_whole(output):
    for name, checksum in clickprep.Manifest.find(output).files.items():
        assert (output / name).is_file() and Checksum.of_file(output / name) == checksum, f"{name} is lost"


def check_cuts(run, output, count):
    """Try `count` cuts before the commit, as many from there on, and one after the run has ended."""
    disk = Disk(output.parents[1], random.Random(zlib.crc32(output.parents[2].name.encode())))
    had_dataset = output.exists()
    with disk.watching():
        run()
    expected = files_in(output)
    early, late = disk.cuts[: disk.first_of_commit], disk.cuts[disk.first_of_commit : -1]
    for cut in [disk.cuts[-1], *_some(disk, early, count), *_some(disk, late, count)]:
        disk.restore(cut)
        if cut is disk.cuts[-1] or (had_dataset and any(cut is each for each in early)):
            assert (output / "manifest.json").exists(), "the manifest is lost"
        if (output / "manifest.json").exists():
            require_whole(output)
        run()
        assert files_in(output) == expected


def _some(disk, cuts, count):
    return disk.random.sample(cuts, min(count, len(cuts)))


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_prepare(tmp_path, output, format):
    log = write_log(tmp_path / "log", make_rows(60, dense=1, tokens=2))
    options = {"format": format, "num_numerical": 1, "frequency_limit": 1, "workers": 1}
    check_cuts(partial(clickprep.prepare, log, output, **options), output, 6)


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_transcode(tmp_path, output, format):
    synth(tmp_path / "input", format="raw")
    check_cuts(partial(clickprep.transcode, tmp_path / "input", output, format=format, workers=1), output, 2)


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_synth_over_an_older_dataset(output, format):
    synth(output, seed=1)
    (output / "train" / "notes.txt").write_text("mine")
    check_cuts(partial(synth, output, format=format, overwrite=True), output, 4)
    assert (output / "train" / "notes.txt").read_text() == "mine"


def test_day_files(output):
    check_cuts(partial(clickprep.synth, output, rows=9, days=3, format="criteo", workers=1), output, 10)


def test_csv_files_of_a_spec(tmp_path, output):
    (tmp_path / "spec.yaml").write_text(
        "feature_spec: {y: {}, site: {cardinality: 7}}\n"
        "channel_spec: {label: [y], numerical: [], categorical: [site]}\n"
        "source_spec: {train: [{type: csv, features: [y, site], files: [a/b/1.csv]}]}\n"
    )
    run = partial(fill_csv_files, tmp_path / "spec.yaml", output, rows=9, seed=0, overwrite=False)
    check_cuts(run, output, 10)


def test_a_rerun_syncs_what_it_finds_up_to_date(output):
    disk = Disk(output.parents[1], random.Random(0))
    with disk.watching():
        synth(output, sync=False)
        synth(output)
    disk.restore(disk.cuts[-1])
    require_whole(output)


@pytest.mark.parametrize("command", ["prepare", "transcode", "synth"])
def test_without_syncing_a_cut_does_damage(tmp_path, output, command):
    log = write_log(tmp_path / "log", make_rows(60, dense=1, tokens=2))
    synth(tmp_path / "input")
    runs = {
        "prepare": partial(clickprep.prepare, log, num_numerical=1, workers=1),
        "transcode": partial(clickprep.transcode, tmp_path / "input", workers=1),
        "synth": synth,
    }
    with pytest.raises((AssertionError, clickprep.InputError), match=r"is lost|damaged"):
        check_cuts(partial(runs[command], output, sync=False), output, 10)
