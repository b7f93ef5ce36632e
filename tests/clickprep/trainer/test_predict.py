import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import clickprep
from clickprep.trainer import predicting
from tests.commands import outcome
from tests.recipe_reference import RECIPE, as_rows, make_events
from tests.reference import write_log

pytestmark = pytest.mark.train
EVENTS = make_events(3000)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    recipe = RECIPE | {"carry": ["request_id", "user_id", "click"]}
    clickprep.prepare(
        write_log(folder / "log", as_rows(EVENTS)), folder / "data", recipe=recipe, format="parquet"
    )
    result = clickprep.train(folder / "data", max_steps=5, save_checkpoint_path=folder / "model.npz")
    return folder / "data", folder / "model.npz", result


@pytest.mark.parametrize("split", ["test", "train"])
def test_each_row_gets_the_score_of_its_request(trained, tmp_path, monkeypatch, split):
    dataset, checkpoint, _ = trained
    monkeypatch.setattr(predicting, "_BATCH_ROWS", 100)
    clickprep.predict(dataset, checkpoint, tmp_path / "scores.parquet", split=split)
    table, by_id = pq.read_table(tmp_path / "scores.parquet"), {own["request_id"]: own for own in EVENTS}
    scores = ["score_click", "score_liked", "score_watched"]
    assert table.column_names == [
        "request_id",
        "user_id",
        "carried_click",
        "click",
        "liked",
        "watched",
        *scores,
    ]
    requests = [by_id[own] for own in table["request_id"].to_pylist()]
    expected = clickprep.load_model(checkpoint).predict(clickprep.load_transform(dataset).encode(requests))
    np.testing.assert_allclose(np.transpose([table[name] for name in scores]), expected, rtol=1e-5)
    assert table["click"].to_pylist() == [float(own["click"]) for own in requests]


def test_the_auc_is_the_trainer_s_and_by_group_that_of_scikit_learn(trained, tmp_path):
    dataset, checkpoint, result = trained
    predictions = clickprep.predict(dataset, checkpoint, tmp_path / "scores.parquet", group="USER_ID")
    assert predictions.by_label == result.test_by_label
    frame = pq.read_table(tmp_path / "scores.parquet").to_pandas()
    frame["weight"] = clickprep.open_dataset(dataset).to_arrow("test").read_pandas()["sample_weight"]
    groups = dict(list(frame[frame["user_id"] != ""].groupby("user_id")))
    scored = {name: own for name, own in groups.items() if own["click"].nunique() == 2}
    aucs = {
        name: roc_auc_score(own["click"], own["score_click"], sample_weight=own["weight"])
        for name, own in scored.items()
    }
    found = predictions.grouped["click"]
    assert 3 < len(aucs) < len(groups) == found.groups and found.by_group == pytest.approx(aucs)
    assert found.auc == pytest.approx(
        np.average(list(aucs.values()), weights=[own["weight"].sum() for own in scored.values()])
    )
    assert f"AUC of click by user_id: {found.auc:.4f}" in str(predictions)


def test_logs_without_labels(trained, tmp_path):
    dataset, checkpoint, _ = trained
    new = pa.Table.from_pylist(EVENTS[:50]).drop_columns(["click", "rating"])
    clickprep.prepare(new, tmp_path / "new", vocabulary=dataset, recipe={"carry": "request_id"})
    arguments = "predict", tmp_path / "new", "--checkpoint", checkpoint, "-o", tmp_path / "scores.parquet"
    assert outcome(*arguments)[1] == f"{tmp_path}/scores.parquet: the scores of 50 rows of test\n"
    assert pq.read_table(tmp_path / "scores.parquet").column_names[:2] == ["request_id", "score_click"]
    assert "needs rows with labels" in outcome(*arguments, "--group", "request_id")[2]
    assert "--split may be test" in outcome(*arguments, "--split", "train")[2]


def test_a_label_named_score_and_weights_of_zero(tmp_path):
    log = pa.table({"score": np.arange(100) % 5, "x": np.arange(100) % 7, "w": [1] * 80 + [0] * 20})
    recipe = {"labels": {"score": ["number"]}, "features": {"x": []}, "weight": "w", "format": "parquet"}
    clickprep.prepare(log[:80], tmp_path / "old", recipe=recipe)
    clickprep.train(tmp_path / "old", max_steps=1, save_checkpoint_path=tmp_path / "model.npz")
    clickprep.prepare(log[80:], tmp_path / "new", vocabulary=tmp_path / "old")
    assert clickprep.predict(tmp_path / "new", tmp_path / "model.npz", tmp_path / "s.parquet").by_label == {}
    table = pq.read_table(tmp_path / "s.parquet")
    assert (
        table.column_names == ["score", "predicted_score"]
        and table["score"].to_pylist() == [0, 1, 2, 3, 4] * 4
    )


def test_mistakes_lose_nothing(trained, tmp_path):
    dataset, checkpoint, _ = trained
    for output, flags, cause in [
        (dataset / "carry/test.parquet", [], "is in the way"),
        (tmp_path / "scores.csv", [], "end the name in .parquet"),
        (tmp_path / "scores.parquet", ["--group", "country"], "it carries request_id, user_id, click"),
    ]:
        status, _, errors = outcome("predict", dataset, "--checkpoint", checkpoint, "-o", output, *flags)
        assert status == 2 and cause in errors
    assert clickprep.verify(dataset).files and not list(tmp_path.iterdir())
