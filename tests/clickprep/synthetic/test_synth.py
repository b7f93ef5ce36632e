import numpy as np
import pytest
from click.testing import CliRunner

from clickprep import InputError, open_dataset, synth
from clickprep.cli import cli
from clickprep.synthetic.rows import alpha_of, best_auc, draw_ids, histogram_of
from transcode.batch import Slot
from transcode.formats.options import FormatOptions

pytestmark = pytest.mark.usefixtures("many_parts")

SMALL = {"dense_dim": 2, "slot_sizes": [10, 300, 70_000]}


def whole(folder, split="train"):
    (batch,) = open_dataset(folder).batches(split, 10**6)
    return batch


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"rows": 1009}, (807, 100, 102)),
        ({"rows": 100, "test_rows": 30}, (70, 30, 0)),
        ({"train_rows": 7, "validation_rows": 2}, (7, 0, 2)),
        ({"rows": 1}, (0, 0, 1)),
    ],
)
def test_rows_per_split(tmp_path, counts, expected):
    manifest = synth(tmp_path, **counts, **SMALL)
    assert manifest.rows == dict(zip(("train", "test", "validation"), expected, strict=True))
    assert {split: open_dataset(tmp_path).rows(split) for split in manifest.rows} == manifest.rows


def test_bytes_depend_on_the_seed_and_not_on_the_workers(tmp_path):
    one, seven = (synth(tmp_path / str(n), rows=40_000, workers=n) for n in (1, 7))
    other = synth(tmp_path / "other", rows=40_000, seed=1)
    assert one == seven
    assert one.vocabulary_digest != other.vocabulary_digest
    assert all(one.files[name] != other.files[name] for name in one.files if name.endswith(".bin"))
    assert len(np.unique(whole(tmp_path / "1").dense, axis=0)) == 32_000
    assert one.files["test/numerical.bin"] != one.files["validation/numerical.bin"]


@pytest.mark.parametrize(
    ("format", "options"),
    [("norm", {"part_files": 5}), ("raw", {"raw_layout": "int"}), ("parquet", {}), ("csv", {})],
)
def test_every_format_gets_the_same_rows(tmp_path, format, options):
    plain = synth(tmp_path / "plain", rows=500, format="raw", **SMALL)
    other = synth(
        tmp_path / "other", rows=500, format=format, format_options=FormatOptions(**options), **SMALL
    )
    assert (other.statistics, other.vocabulary_digest) == (plain.statistics, plain.vocabulary_digest)
    expected, found = whole(tmp_path / "plain"), whole(tmp_path / "other")
    np.testing.assert_equal(vars(found), vars(expected))


def test_the_command_offers_what_hugectrs_generator_does(tmp_path):
    flags = "--format norm --label-dim 2 --dense-dim 0 --slot-sizes 5,1000,8 --nnz 1,4,2 --key-bits 64"
    flags += " --no-checksum --distribution long --train-rows 600 --test-rows 90"
    flags += " --part-files 3 --eval-part-files 2"
    assert CliRunner().invoke(cli, ["synth", "-o", str(tmp_path), *flags.split()]).exit_code == 0
    dataset, batch = open_dataset(tmp_path), whole(tmp_path)
    assert dataset.schema.slots == (
        Slot("cat_0.bin", 5),
        Slot("cat_1.bin", 1000, 4, 4),
        Slot("cat_2.bin", 8, 2, 2),
    )
    assert (batch.labels.shape, batch.dense.shape) == ((600, 2), (600, 0))
    assert (batch.labels[:, 0] != batch.labels[:, 1]).any()
    # A header, then per row 2 labels, 3 counts and 7 keys.
    assert [path.stat().st_size for path in dataset.files("train")] == [64 + 200 * (8 + 12 + 56)] * 3
    assert len(dataset.files("test")) == 2


def test_variable_nnz_and_features_from_a_spec(tmp_path):
    first = synth(tmp_path / "a", rows=500, format="parquet", nnz=[3], variable_nnz=True, **SMALL)
    assert set(np.diff(whole(tmp_path / "a").ids[1].offsets)) == {1, 2, 3}
    again = synth(tmp_path / "b", rows=500, format="norm", feature_spec=tmp_path / "a" / "feature_spec.yaml")
    assert open_dataset(tmp_path / "b").schema == open_dataset(tmp_path / "a").schema
    assert again.statistics == first.statistics


@pytest.mark.parametrize(("name", "alpha"), [("long", 0.9), ("Medium", 1.1), ("short", 1.3), ("2", 2.0)])
def test_ids_follow_hugectrs_power_law(name, alpha):
    shares = np.bincount(draw_ids(np.random.default_rng(0), 200_000, 10, alpha_of(name))) / 200_000
    edges = np.array([1, *np.arange(1.5, 10), 10]) ** (1 - alpha)
    assert shares == pytest.approx(np.diff(edges) / (edges[-1] - edges[0]), abs=0.004)


def test_uniform_ids(tmp_path):
    synth(tmp_path, train_rows=20_000, slot_sizes=[4, 1], distribution="uniform")
    assert np.bincount(whole(tmp_path).ids[0]) == pytest.approx([5000] * 4, rel=0.05)


@pytest.mark.parametrize(("size", "distribution"), [(30, 1.2), (1500, "uniform")])
def test_the_best_auc_is_what_the_true_click_rates_reach(tmp_path, size, distribution):
    shape = {"dense_dim": 0, "slot_sizes": [size], "distribution": distribution}
    manifest = synth(tmp_path, train_rows=500_000, test_rows=4000, **shape)
    train, test = whole(tmp_path), whole(tmp_path, "test")
    rates = (np.bincount(train.ids[0], train.labels[:, 0]) / np.bincount(train.ids[0]))[test.ids[0]]
    clicked = test.labels[:, 0] == 1
    auc = (np.sign(rates[clicked, None] - rates[~clicked]).mean() + 1) / 2
    assert auc > 0.75
    assert auc == pytest.approx(manifest.statistics["best_auc"], abs=0.005)


def test_a_tally_counts_ties_as_half_and_takes_any_logit():
    assert best_auc(histogram_of(np.array([0, 1, 0, 1]), np.array([-99.0, 0.0, 0.0, 99.0]))) == 0.875
    assert best_auc(histogram_of(np.ones(2), np.zeros(2))) is None


def test_a_rerun_is_up_to_date_and_another_job_needs_overwrite(tmp_path):
    first = synth(tmp_path, rows=100, **SMALL)
    written = (tmp_path / "train" / "label.bin").stat().st_mtime_ns
    assert synth(tmp_path, rows=100, workers=3, **SMALL) == first
    assert (tmp_path / "train" / "label.bin").stat().st_mtime_ns == written
    for change in ({"seed": 1}, {"rows": 101}, {"distribution": "long"}, {"dense_dim": 3}, {"format": "raw"}):
        with pytest.raises(InputError, match="--overwrite"):
            synth(tmp_path, **{"rows": 100, **SMALL, **change})
    assert synth(tmp_path, rows=50, overwrite=True, **SMALL).rows["train"] == 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rows": None}, "say how many rows"),
        ({"rows": 2.5}, "--rows: 2.5 is not a whole number"),
        ({"test_rows": 11}, "the splits hold 11 rows, but --rows is 10"),
        ({"rows": None, "train_rows": 0}, "the splits hold no rows"),
        ({"seed": -1}, "--seed: -1"),
        ({"format": "avro"}, "unknown format"),
        ({"days": 3}, "--days does not apply"),
        ({"format": "criteo", "dense_dim": 0}, "--dense-dim does not apply"),
        ({"feature_spec": "spec.yaml", "nnz": [2]}, "--nnz does not apply with --feature-spec"),
        ({"slot_sizes": [5, 0]}, "--slot-sizes: 0"),
        ({"slot_sizes": [5, 7.5]}, "--slot-sizes: 7.5"),
        ({"slot_sizes": [5, 5, 5], "nnz": [1, 2]}, "--nnz has 2 entries for 3 slots"),
        ({"nnz": [2]}, "cat_0.bin is multi-hot"),
        ({"format": "norm", "slot_sizes": [2**33]}, "uint32 cannot hold"),
        *(({"distribution": bad}, "alpha above 0 and other than 1") for bad in (1, 0, "nan", "zipf")),
    ],
)
def test_bad_settings_are_named_and_leave_nothing(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        synth(tmp_path / "out", **{"rows": 10, **settings})
    assert not (tmp_path / "out").exists()
