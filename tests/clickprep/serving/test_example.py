"""A model follows its dataset through an extension, and a checkpoint predicts what the trainer scored."""

import numpy as np
import pyarrow as pa
import pytest

import clickprep

pytestmark = pytest.mark.train


def day(number, rows=500):
    """Each day brings five new items, and those with even numbers are liked."""
    random = np.random.default_rng(number)
    items = random.integers(0, 20 + 5 * number, rows)
    clicks = random.random(rows) < np.where(items % 2, 0.1, 0.8)
    return pa.table({"click": clicks, "item": [f"item-{item}" for item in items]})


def test_a_week_a_request_and_an_eighth_day(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = clickprep.Recipe(labels="click", features={"item": ["vocab"]}, frequency_limit=3)
    clickprep.prepare(list(map(day, range(1, 8))), "week", recipe=recipe, split="0.8,0.1,0.1")
    clickprep.train("week", lr=0.01, save_checkpoint_path="week.npz")
    old = clickprep.load_transform("week")
    model = clickprep.load_model("week.npz", old)
    liked, disliked = model.predict(old.encode([{"item": "item-4"}, {"item": "item-5"}]))[:, 0]
    assert liked > 0.6 and disliked < 0.3

    clickprep.prepare(day(8), "day-8", extend="week", split="0.8,0.1,0.1")
    clickprep.train("day-8", load_checkpoint_path="week.npz", save_checkpoint_path="day-8.npz")
    extended, new_item = clickprep.load_transform("day-8"), {"item": "item-58"}
    old_ids = np.arange(old.schema.slots[0].cardinality)
    assert extended.decode("item", old_ids) == old.decode("item", old_ids)
    assert old.encode(new_item).ids[0] == 0 and extended.encode(new_item).ids[0] > old_ids[-1]
    as_unknown = clickprep.load_model("week.npz", extended).predict(extended.encode(new_item))
    assert as_unknown == model.predict(old.encode(new_item))
    with pytest.raises(clickprep.InputError, match="pass its transform to load_model"):
        model.predict(extended.encode(new_item))
    with pytest.raises(clickprep.InputError, match="another vocabulary"):
        clickprep.load_model("day-8.npz", old)


def test_predictions_give_the_trainer_s_scores(shop, tmp_path):
    result = clickprep.train(shop, max_steps=3, base_device="cpu", save_checkpoint_path=tmp_path / "model")
    model = clickprep.load_model(tmp_path / "model", clickprep.load_transform(shop))
    [batch] = clickprep.open_dataset(shop).batches("test", batch_size=1000)
    assert model.labels == ("click", "liked", "watched")
    (click, _, watched), labels = model.predict(batch).T, batch.labels
    log_loss = np.average(-np.log(np.where(labels[:, 0], click, 1 - click)), weights=batch.weights)
    rmse = np.average((watched - labels[:, 2]) ** 2, weights=batch.weights) ** 0.5
    scored = result.test_by_label
    assert (log_loss, rmse) == pytest.approx((scored["click"].log_loss, scored["watched"].rmse), rel=1e-4)
    assert model.predict(batch.rows(0, 0)).shape == (0, 3)
