"""The checks of `transcode`."""

import shutil

import pytest

import clickprep
from tests.commands import outcome
from tests.preproc.own_logs import save, shop


@pytest.fixture
def stopped(tmp_path):
    """Hold that this check stops the command with nothing published, and that allowing it goes on."""

    def run(check, *arguments):
        command = ["transcode", *arguments, "-o", tmp_path / "out"]
        status, _, errors = outcome(*command)
        assert status == 2 and errors.rstrip().endswith(f"--allow {check}")
        assert not list((tmp_path / "out").glob("*.*"))
        assert outcome(*command, "--allow", check)[0] == 0
        assert check in [each.check for each in clickprep.Manifest.find(tmp_path / "out").findings]
        return errors

    return run


def prepared(tmp_path, columns, **settings):
    recipe = {
        "labels": ["click"],
        "features": {"price": [], "item": ["vocab"]},
        "format": "parquet",
        **settings,
    }
    clickprep.prepare(save(tmp_path / "log.csv", columns), tmp_path / "wide", recipe=recipe)
    return tmp_path / "wide"


def test_float16_that_merges_a_column(stopped, tmp_path):
    wide = prepared(tmp_path, shop() | {"price": [52.5 + row % 200 / 10000 for row in range(600)]})
    assert "price: split-binary stores float16, which turns its 200 sampled values into 2" in stopped(
        "dense-lost", wide
    )


def test_halves_that_torchrec_would_mix(stopped, tmp_path):
    assert "TorchRec" in stopped("trainer", prepared(tmp_path, shop(), split="70,10,20"), "--format", "npy")


def test_features_that_the_trainer_of_a_chosen_format_needs(stopped, tmp_path):
    tokens_only = prepared(tmp_path, shop(), features={"item": ["vocab"]})
    assert "needs a dense feature" in stopped("trainer", tokens_only, "--format", "split-binary")
    assert clickprep.transcode(tokens_only, tmp_path / "by default").format == "split-binary"


def test_a_file_list_that_counts_too_few(stopped, tmp_path, caplog):
    clickprep.synth(tmp_path / "made", rows=120, format="norm", dense_dim=2, slot_sizes=[10, 10])
    own = shutil.copytree(tmp_path / "made" / "train", tmp_path / "own")
    (listed := own / "list.txt").write_text("\n".join(["6", *(each.name for each in own.glob("*.data"))]))
    assert "list.txt: lists 12 files but counts 6" in stopped("cut-file", listed, "--slot-sizes", "10,10")
    assert clickprep.open_dataset(listed).rows("train") == 48 and "counts 6" in caplog.text


@pytest.mark.parametrize("format", ["split-binary", "npy"])
def test_synthetic_data_passes(tmp_path, format):
    clickprep.synth(tmp_path / "made", rows=3000, format="parquet")
    assert clickprep.transcode(tmp_path / "made", tmp_path / "out", format=format).findings == []
