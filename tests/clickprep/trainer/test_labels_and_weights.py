import json
from dataclasses import asdict, replace

import numpy as np
import pytest

import clickprep
from clickprep import Batch, InputError
from transcode.batch import Schema, Slot
from transcode.formats.ragged import from_counts

pytestmark = pytest.mark.train

SCORING = {"test_batch_size": 100, "base_device": "cpu"}  # the same threads as in training give the same bits
STEPS = {"batch_size": 100, "epochs": 3, "lr": 0.02, **SCORING}
ROWS = 1500
COLOURS, SIZES = np.random.default_rng(0).integers(0, 8, (2, ROWS))
CLICKS = COLOURS % 2


def labelled(weights=None, **labels):
    """A schema and rows with two categorical features and no dense one."""
    slots = Slot("colour", 8), Slot("size.eu (1)", 8)
    schema = Schema(tuple(labels), (), slots, None if weights is None else "trust")
    values = np.column_stack(list(labels.values())).astype(np.float32)
    weights = None if weights is None else np.float32(weights)
    return schema, Batch(values, np.empty((ROWS, 0), np.float32), (COLOURS, SIZES), weights)


@pytest.fixture(scope="module")
def three_labels(write_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    dataset = write_dataset(*labelled(click=CLICKS, liked=SIZES > 4, seconds=5000 + 1000 * SIZES))
    paths = {"save_checkpoint_path": folder, "log_path": folder / "log"}
    return clickprep.train(dataset, patience=2, **paths, **STEPS), folder


def test_each_label_is_learnt_and_reported_by_its_name(three_labels):
    result, folder = three_labels
    click, liked, seconds = (result.test_by_label[name] for name in ("click", "liked", "seconds"))
    assert (result.test, click.auc, liked.auc, click.rmse) == (click, 1, 1, None)
    assert (seconds.auc, seconds.log_loss) == (None, None)
    assert 1 < seconds.rmse < 400  # guessing the mean gives 2,300
    metrics = [line.partition(":")[0] for line in result.summary().splitlines()[-3:]]
    assert metrics == ["test log loss of liked", "test AUC of liked", "test RMSE of seconds"]
    log = json.loads((folder / "log").read_text())
    assert log["result"]["test_by_label"]["seconds"] == asdict(seconds)
    assert log["events"][-1]["by_label"]["seconds"]["rmse"] < 400


def test_a_checkpoint_finds_its_labels_by_name(write_dataset, three_labels):
    result, folder = three_labels
    scoring = {"mode": "test", "load_checkpoint_path": folder, **SCORING}
    dataset = write_dataset(*labelled(seconds=5000 + 1000 * SIZES, more=SIZES, liked=SIZES > 4, click=CLICKS))
    assert clickprep.train(dataset, **scoring).test_by_label == result.test_by_label
    with pytest.raises(InputError, match="does not predict liked as a number"):
        clickprep.train(dataset, regression_labels="liked", **scoring)
    with pytest.raises(InputError, match="predicts the label liked, and the dataset has only click"):
        clickprep.train(write_dataset(*labelled(click=CLICKS)), **scoring)


def test_a_rating_alone_has_an_rmse_and_no_auc_to_stop_at(write_dataset):
    dataset = write_dataset(*labelled(rating=1 + SIZES / 2))
    result = clickprep.train(dataset, **STEPS)
    assert result.test.rmse < 0.2
    assert result.summary().endswith(f"\ntest RMSE: {result.test.rmse:.5g}")
    with pytest.raises(InputError, match="--auc_threshold needs a label of 0 and 1"):
        clickprep.train(dataset, auc_threshold=0.8)


def test_soft_labels_in_train_keep_their_auc(write_dataset):
    dataset = write_dataset(*labelled(click=0.1 + 0.8 * CLICKS), test=labelled(click=CLICKS)[1])
    assert clickprep.train(dataset, **STEPS).test.auc == 1


def test_a_number_that_begins_as_0_and_1_is_refused_until_it_is_named(write_dataset, monkeypatch):
    monkeypatch.setattr("clickprep.trainer.objective._SAMPLE_ROWS", 200)
    dataset = write_dataset(*labelled(orders=np.where(np.arange(ROWS) == 250, 3, CLICKS)))
    with pytest.raises(InputError, match=r"train, row 251: the label is 3; .* --regression_labels orders"):
        clickprep.train(dataset, **STEPS)
    assert clickprep.train(dataset, regression_labels="orders", **STEPS).test.rmse < 0.2
    with pytest.raises(InputError, match="no label 'order', only orders"):
        clickprep.train(dataset, regression_labels="order")


def test_weights_decide_which_rows_are_believed_whatever_their_unit(write_dataset):
    is_true = np.arange(ROWS) % 4 == 0
    clicks = np.where(is_true, CLICKS, 1 - CLICKS)

    def scores(weights):
        test = labelled(np.ones(ROWS), click=CLICKS)[1]
        dataset = write_dataset(*labelled(weights, click=clicks), test=test)
        return clickprep.train(dataset, **STEPS | {"lr": 0.3, "epochs": 2}).test

    believed = scores(np.where(is_true, 20, 1))
    assert believed.auc > 0.9
    assert scores(np.ones(ROWS)).auc < 0.1
    assert scores(np.where(is_true, 20e6, 1e6)).log_loss == pytest.approx(believed.log_loss, rel=1e-3)


def test_rows_of_weight_0_do_not_count_in_the_scores(write_dataset):
    counts = np.arange(ROWS) % 2 == 0
    dataset = write_dataset(*labelled(counts, click=np.where(counts, CLICKS, 1 - CLICKS)))
    assert clickprep.train(dataset, **STEPS).test.auc == 1


@pytest.mark.parametrize(
    ("rows", "weight", "message"),
    [
        (slice(120, 121), -1, "train, row 121: the weight is -1; trust"),
        (slice(1000, None), 0, "test: trust is 0"),
    ],
)
def test_useless_weights_are_refused(write_dataset, rows, weight, message):
    weights = np.ones(ROWS)
    weights[rows] = weight
    with pytest.raises(InputError, match=message):
        clickprep.train(write_dataset(*labelled(weights, click=CLICKS)), batch_size=100, max_steps=2)


def test_the_loader_adds_a_field_only_for_a_dataset_with_weights(write_dataset):
    plain = next(iter(clickprep.TorchDataset(write_dataset(*labelled(click=CLICKS)))))
    assert (plain._fields, plain.weights) == (("dense", "ids", "multi_hot", "labels"), None)
    batches = clickprep.TorchDataset(write_dataset(*labelled(np.arange(ROWS), click=CLICKS)), batch_size=300)
    assert [w for batch in batches for w in batch.to("cpu").weights.tolist()] == list(range(1000))


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_history_is_learnt_in_the_table_of_its_vocabulary(write_dataset, tmp_path, is_padded):
    items, lengths = 1 + COLOURS, np.arange(ROWS) % 3  # a third of the histories is empty
    if is_padded:
        is_item = np.arange(2) < lengths[:, None]
        history = from_counts((items[:, None] * is_item).ravel(), np.full(ROWS, 2))
    else:
        history = from_counts(np.repeat(items, lengths), lengths)
    schema, rows = labelled(click=CLICKS * (lengths > 0))
    slots = Slot("history", 9, 2 if is_padded else 0, 2, "items"), Slot("item", 9, vocabulary="items")
    dataset = write_dataset(replace(schema, slots=slots), replace(rows, ids=(history, np.ones(ROWS, int))))
    result = clickprep.train(dataset, save_checkpoint_path=tmp_path / "model", **STEPS)
    assert result.test.auc == 1
    with np.load(tmp_path / "model") as archive:
        assert [archive[name].shape for name in archive if "tables" in name] == [(9, 16)]
    scoring = {"mode": "test", "load_checkpoint_path": tmp_path / "model", **SCORING}
    assert clickprep.train(dataset, **scoring).test == result.test


def test_a_checkpoint_without_a_layout_scores_the_first_label_and_knows_no_padding(write_dataset, tmp_path):
    schema, rows = labelled(click=CLICKS)
    rows = replace(
        rows, ids=(from_counts(np.column_stack([COLOURS, SIZES]).ravel(), np.full(ROWS, 2)), SIZES)
    )
    ragged = replace(schema, slots=(Slot("list", 8, 0, 2), Slot("size", 8)))
    result = clickprep.train(write_dataset(ragged, rows), save_checkpoint_path=tmp_path / "new", **STEPS)
    with np.load(tmp_path / "new") as archive:
        header = json.loads(archive["header"].item())
        del header["layout"], header["inputs"]["digest"]
        header["clickprep_checkpoint_version"], header["inputs"]["vocabulary_digest"] = 1, None
        np.savez(tmp_path / "old.npz", **{**archive, "header": json.dumps(header)})
    fixed = Schema(("a", "b"), (), (Slot("list", 8, 2, 2, "shared"), Slot("size", 8, vocabulary="shared")))
    dataset = write_dataset(fixed, replace(rows, labels=labelled(a=CLICKS, b=SIZES)[1].labels))
    old = clickprep.train(dataset, mode="test", load_checkpoint_path=tmp_path / "old.npz", **SCORING)
    assert old.test_by_label == {"a": result.test}
