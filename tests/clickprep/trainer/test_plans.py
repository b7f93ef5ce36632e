"""A checkpoint knows the plan that it was trained with, and its scores are those of all rows."""

import numpy as np
import pyarrow as pa
import pytest

import clickprep

pytestmark = pytest.mark.train
RANDOM = np.random.default_rng(0)
LOG = pa.table(
    {
        "click": RANDOM.random(400) < 0.3,
        "stars": RANDOM.integers(1, 6, 400),
        "price": RANDOM.integers(0, 50, 400),
        "age": RANDOM.integers(18, 80, 400),
        "item": [f"i{row % 5}" for row in range(400)],
    }
)
RECIPE = {
    "labels": {"good": [{"from": "stars"}, {"at_least": 4}]},
    "features": {"price": [{"log": 1}], "item": ["vocab"]},
}
OTHERS = {
    "column": (
        {"features": {"price": [{"from": "age"}, {"log": 1}], "item": ["vocab"]}},
        "columns or steps for price",
    ),
    "step": ({"features": {"price": [{"log": 2}], "item": ["vocab"]}}, "columns or steps for price"),
    "label": ({"labels": "click"}, "predicts the label good, and the dataset has only click"),
    "bound": ({"labels": {"good": [{"from": "stars"}, {"at_least": 3}]}}, "predicts good as made from other"),
    "tokens": ({"where": {"item": {"not": "i0"}}}, "another vocabulary"),
}


def trained(folder, **settings):
    clickprep.train(folder, save_checkpoint_path=folder / "model.npz", base_device="cpu", **settings)
    return folder / "model.npz"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    clickprep.prepare(LOG, folder := tmp_path_factory.mktemp("trained"), recipe=RECIPE)
    return trained(folder, max_steps=1)


@pytest.mark.parametrize("other", OTHERS)
def test_another_plan_is_refused(checkpoint, tmp_path, other):
    change, cause = OTHERS[other]
    clickprep.prepare(LOG, tmp_path, recipe=RECIPE | change)
    transform = clickprep.load_transform(tmp_path)
    with pytest.raises(clickprep.InputError, match=cause):
        clickprep.train(tmp_path, mode="test", load_checkpoint_path=checkpoint)
    with pytest.raises(clickprep.InputError, match=cause):
        clickprep.load_model(checkpoint, transform)
    for batch in (
        transform.encode({"item": "i1"}),
        transform.encode(LOG).rows(0, 2),
        next(clickprep.open_dataset(tmp_path).batches()),
    ):
        with pytest.raises(clickprep.InputError, match=r"model\.npz"):
            clickprep.load_model(checkpoint).predict(batch)


def test_names_carry_and_the_format_play_no_part(checkpoint, tmp_path):
    renamed = {"cost": [{"from": "PRICE"}, {"log": 1.0}], "item": ["vocab"]}
    clickprep.prepare(
        LOG, tmp_path, recipe=RECIPE | {"features": renamed, "carry": "age"}, format="raw", seed=1
    )
    assert clickprep.train(tmp_path, mode="test", load_checkpoint_path=checkpoint).test.auc > 0


@pytest.mark.parametrize("unknown", [0, 3])
@pytest.mark.parametrize("shares", [True, False])
def test_a_new_token_scores_as_it_did_before_the_extension(tmp_path, unknown, shares):
    seen = [{"from": "item"}, {"split": "|"}, {"vocab": "item" if shares else None}, {"pad": 2}]
    recipe = {
        "labels": "click",
        "features": {"item": ["vocab"], "seen": seen},
        "unknown": unknown,
        "frequency_limit": 1,
    }
    clickprep.prepare(LOG, tmp_path / "week", recipe=recipe, format="parquet")
    new = pa.table({"click": [True, False] * 20, "item": [f"new{row % 8}" for row in range(40)]})
    clickprep.prepare(new, tmp_path / "day", extend=tmp_path / "week")
    model = trained(tmp_path / "week", max_steps=3)
    transforms = [clickprep.load_transform(tmp_path / name) for name in ("week", "day")]
    before, after = (clickprep.load_model(model, each).predict(each.encode(new)) for each in transforms)
    assert transforms[1].encode(new).ids[0].min() >= transforms[0].schema.slots[0].cardinality
    assert after == pytest.approx(before, abs=1e-6)


def test_scores_are_corrected_for_negatives(tmp_path):
    click = RANDOM.random(30_000) < 0.1
    log = pa.table(
        {"click": click, "buy": click & (RANDOM.random(30_000) < 0.5), "item": ["a", "b"] * 15_000}
    )
    recipe = {"labels": ["click", "buy"], "features": {"item": ["vocab"]}, "negatives": 0.1}
    clickprep.prepare(log, tmp_path, recipe=recipe, format="parquet")
    model = trained(tmp_path, epochs=5)
    transform = clickprep.load_transform(tmp_path)
    assert clickprep.load_model(model, transform).predict(transform.encode(log)).mean(
        axis=0
    ) == pytest.approx([0.1, 0.05], abs=0.02)
    assert clickprep.train(tmp_path, mode="test", load_checkpoint_path=model).test.log_loss == pytest.approx(
        0.325, abs=0.03
    )
