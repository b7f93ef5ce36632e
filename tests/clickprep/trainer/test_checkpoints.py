import json
import pickle

import numpy as np
import pytest

import clickprep
from clickprep import InputError

pytestmark = pytest.mark.train


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    shape = {"embedding_dim": 4, "interaction_op": "dot", "max_table_size": 99, "hash_indices": True}
    result = clickprep.train(dataset, max_steps=20, save_checkpoint_path=folder, **shape)
    return folder / "checkpoint.npz", result


def scored(dataset, path, **settings):
    return clickprep.train(dataset, mode="test", load_checkpoint_path=path, **settings).test


def rewritten(path, copy, **arrays):
    with np.load(path) as archive:
        np.savez(copy, **{**archive, **arrays})
    return copy


def test_test_mode_repeats_the_scores_without_model_flags(dataset, trained):
    path, result = trained
    assert scored(dataset, path) == scored(dataset, path.parent, seed=7) == result.test


def test_the_same_vocabulary_in_another_format_is_taken(make_dataset, trained):
    assert scored(make_dataset(format="norm"), trained[0]).auc == pytest.approx(
        trained[1].test.auc, abs=0.002
    )


def test_training_goes_on_from_saved_weights(dataset, trained):
    result = clickprep.train(dataset, load_checkpoint_path=trained[0], max_steps=1, lr=1e-9)
    assert result.test.log_loss == pytest.approx(trained[1].test.log_loss, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "another vocabulary"),
        ({"slot_sizes": [10, 40, 3001]}, "another vocabulary"),
        ({"dense_dim": 2}, "takes 3 dense features, and the dataset has 2"),
    ],
)
def test_another_dataset_is_refused(make_dataset, trained, change, message):
    with pytest.raises(InputError, match=message):
        scored(make_dataset(**change), trained[0])


def test_flags_must_not_contradict_the_saved_model(dataset, trained):
    with pytest.raises(InputError, match=r"--embedding_dim is 8, but .* has 4"):
        scored(dataset, trained[0], embedding_dim=8)


def test_a_newer_version_is_refused(dataset, trained, tmp_path):
    header = np.array(json.dumps({"clickprep_checkpoint_version": 4}))
    with pytest.raises(InputError, match="format version 4 is newer"):
        scored(dataset, rewritten(trained[0], tmp_path / "new.npz", header=header))


def test_damaged_and_pickled_files_are_refused(dataset, trained, tmp_path):
    whole = trained[0].read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for name, data in {
        "cut": whole[:-99],
        "flipped": flipped,
        "empty": b"",
        "pickle": pickle.dumps({}),
    }.items():
        (tmp_path / name).write_bytes(data)
    rewritten(trained[0], tmp_path / "objects.npz", **{"top.0.bias": np.zeros(128, object)})
    rewritten(trained[0], tmp_path / "shape.npz", **{"top.0.bias": np.zeros(1, np.float32)})
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged, or not a clickprep checkpoint"):
            scored(dataset, path)


def test_saving_replaces_only_a_checkpoint(dataset, tmp_path):
    for _ in range(2):
        clickprep.train(dataset, max_steps=1, save_checkpoint_path=tmp_path / "new" / "model")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model"]
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="notes is in the way"):
        clickprep.train(dataset, save_checkpoint_path=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
