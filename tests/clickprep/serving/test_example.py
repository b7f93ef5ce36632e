"""docs/serving.md runs as printed, and a checkpoint predicts what the trainer scored."""

import numpy as np
import pytest

import clickprep
from tests.test_documentation import blocks

pytestmark = pytest.mark.train


def test_a_week_a_request_and_an_eighth_day(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for program in blocks("docs/serving.md", "python"):
        exec(program, names)
    scores = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert float(scores["item-4"]) > 0.6 and float(scores["item-5"]) < 0.3

    old, extended, new_item = names["transform"], names["extended"], {"item": "item-58"}
    as_unknown = clickprep.load_model("week.npz", extended).predict(extended.encode(new_item))
    assert as_unknown == names["model"].predict(old.encode(new_item))
    with pytest.raises(clickprep.InputError, match="pass its transform to load_model"):
        names["model"].predict(extended.encode(new_item))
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
