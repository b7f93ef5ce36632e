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
    with pytest.raises(clickprep.InputError, match="predicts good as" if other == "label" else cause):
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
@pytest.mark.parametrize("cap", [{}, {"max_table_size": 5, "hash_indices": True}])
def test_a_new_token_scores_as_it_did_before_the_extension(tmp_path, unknown, shares, cap):
    seen = [{"from": "item"}, {"split": "|"}, {"vocab": "item" if shares else None}, {"pad": 2}]
    recipe = {
        "labels": "click",
        "features": {"item": ["vocab"], "seen": seen},
        "unknown": unknown,
        "allow": "misread",  # its lists have one item
        "frequency_limit": 1,
    }
    clickprep.prepare(LOG, tmp_path / "week", recipe=recipe, format="parquet")
    new = pa.table({"click": [True, False] * 20, "item": [f"new{row % 8}" for row in range(40)]})
    clickprep.prepare(new, tmp_path / "day", extend=tmp_path / "week")
    model = trained(tmp_path / "week", max_steps=3, **cap)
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


def test_default_names_do_not_part_a_model_from_its_transform(tmp_path):
    clickprep.prepare(
        LOG, tmp_path / "two", recipe=RECIPE | {"labels": {"click": [], **RECIPE["labels"]}}, format="parquet"
    )
    clickprep.transcode(tmp_path / "two", copy := tmp_path / "copy", format="parquet", default_names=True)
    transform = clickprep.load_transform(copy)
    assert clickprep.load_model(trained(copy, max_steps=1), transform).predict(
        transform.encode(LOG)
    ).shape == (400, 2)


def test_39_features_are_not_taken_for_criteo_s(tmp_path):
    tokens = {f"t{at}": LOG["item"] for at in range(38)}
    log = pa.table({"click": LOG["click"], "price": LOG["price"], "age": LOG["age"]} | tokens)
    for name in ("price", "age"):
        clickprep.prepare(log, tmp_path / name, label="click", numerical=[name], categorical=list(tokens))
    with pytest.raises(clickprep.InputError, match="other columns or steps"):
        clickprep.load_model(
            trained(tmp_path / "price", max_steps=1), clickprep.load_transform(tmp_path / "age")
        )


@pytest.mark.parametrize("how", ["vocabulary", "extend"])
@pytest.mark.parametrize("change", [{"label": "like"}, {"numerical": ["age"]}, {"categorical": ["stars"]}])
def test_flags_cannot_pass_over_a_stored_column(tmp_path, how, change):
    log, roles = (
        LOG.append_column("like", LOG["click"]),
        {"label": "click", "numerical": ["price"], "categorical": ["item"]},
    )
    clickprep.prepare(log, tmp_path / "old", **roles)
    with pytest.raises(clickprep.InputError, match=f"its {next(iter(change))} columns are"):
        clickprep.prepare(log, tmp_path / "new", **roles | change, **{how: tmp_path / "old"})


def test_fit_hands_its_format_on(tmp_path):
    clickprep.fit(LOG, tmp_path / "fitted", recipe=RECIPE, format="parquet")
    assert clickprep.prepare(LOG, tmp_path / "new", vocabulary=tmp_path / "fitted").format == "parquet"
