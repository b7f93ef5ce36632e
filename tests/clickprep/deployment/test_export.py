import shutil

import numpy as np
import pytest

import clickprep
from clickprep.deployment import bundle as bundles
from tests.commands import outcome
from tests.recipe_reference import RECIPE, as_rows, make_events
from tests.reference import make_rows, write_log

pytestmark = pytest.mark.serve


def assert_scores_as_checkpoint(dataset, checkpoint, rows):
    clickprep.export(dataset, checkpoint, dataset.with_name("bundle"))
    bundle, transform = clickprep.load_bundle(dataset.with_name("bundle")), clickprep.load_transform(dataset)
    model = clickprep.load_model(checkpoint, transform)
    assert bundle.labels == model.labels
    np.testing.assert_allclose(
        bundle.predict(rows), model.predict(transform.encode(rows)), rtol=2e-5, atol=1e-6
    )


@pytest.mark.parametrize(
    ("features", "settings"),
    [
        (None, {"interaction_op": "cat"}),
        (None, {"interaction_op": "dot", "max_table_size": 5, "hash_indices": True}),
        (["user_id", "history", "recent"], {"interaction_op": "dot"}),
        (["price", "stay"], {}),
    ],
    ids=["cat", "dot and capped tables", "no dense features", "no ids"],
)
def test_models_of_every_shape_after_an_extension(tmp_path, monkeypatch, features, settings):
    """The recipe has three labels, of which one is a number, and shared, padded and hashed lists."""
    recipe = RECIPE | {"negatives": 0.5, "vocabularies": {"items": {"unknown": 3}}, "frequency_limit": 6}
    if features:
        recipe |= {"features": {name: RECIPE["features"][name] for name in features}, "vocabularies": None}
    old, new = (write_log(tmp_path / f"log-{n}", as_rows(make_events(300 * n, n))) for n in (1, 4))
    clickprep.prepare(old, tmp_path / "old", recipe=recipe, format="parquet")
    clickprep.train(tmp_path / "old", max_steps=5, save_checkpoint_path=tmp_path / "model.npz", **settings)
    clickprep.fit(new, tmp_path / "new", extend=tmp_path / "old")
    monkeypatch.setattr(bundles, "_MOST_IDS", 100)  # so the graph runs on a few rows at a time
    assert_scores_as_checkpoint(tmp_path / "new", tmp_path / "model.npz", make_events(200, 4))


def test_criteo_s_columns(tmp_path):
    rows = make_rows(200)
    clickprep.prepare(write_log(tmp_path / "log", rows), tmp_path / "data", frequency_limit=2)
    clickprep.train(tmp_path / "data", max_steps=3, save_checkpoint_path=tmp_path / "model.npz")
    assert_scores_as_checkpoint(tmp_path / "data", tmp_path / "model.npz", rows)


def test_a_bundle_holds_no_rows_and_needs_nothing_else(shop, tmp_path):
    moved = shutil.copytree(shop.bundle, tmp_path / "moved")
    folders = {path.parent.name for path in moved.rglob("*") if path.is_file()}
    assert folders == {"moved", "ranker", "1", "vocabulary", "tables", "state"}
    assert "day_0" not in (moved / "ranker/1/manifest.json").read_text()
    for path in (moved, moved / "ranker/1"):
        scores = clickprep.load_bundle(path).predict(shop.request["rows"], shop.request["shared"])
        np.testing.assert_allclose(scores, shop.scores, atol=1e-6)
        assert clickprep.verify(path).files > 5
        assert clickprep.load_transform(path).schema == clickprep.load_transform(shop.dataset).schema
    assert clickprep.inspect(moved).warnings == []
    assert "so it has no rows" in outcome("compare", moved, shop.dataset)[2]


def test_a_bundle_at_a_url(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    clickprep.export(shop.dataset, shop.checkpoint, url := f"memory://bundles/{tmp_path.name}")
    scores = clickprep.load_bundle(url).predict(shop.request["rows"], shop.request["shared"])
    np.testing.assert_allclose(scores, shop.scores, atol=1e-6)


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data", "tables/items.parquet", "manifest.json"])
def test_damage_is_named(shop, tmp_path, name):
    path = shutil.copytree(shop.bundle, tmp_path / "copy") / "ranker/1" / name
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(clickprep.InputError, match=name):
        clickprep.load_bundle(tmp_path / "copy")


def test_other_scores_are_not_published(shop, tmp_path, monkeypatch):
    from clickprep.deployment.onnx_graph import _Graph

    monkeypatch.setattr(_Graph, "scores", lambda self, model, outputs: outputs)
    status, _, errors = outcome(
        "export", shop.dataset, "--checkpoint", shop.checkpoint, "-o", tmp_path / "bundle"
    )
    assert status == 1 and "scores differ" in errors and not (tmp_path / "bundle").exists()


def test_it_replaces_only_when_asked_and_never_its_input(shop, tmp_path):
    def export(checkpoint, output, *flags):
        return outcome("export", shop.dataset, "--checkpoint", checkpoint, "-o", output, *flags)

    copy = shutil.copytree(shop.bundle, tmp_path / "copy")
    clickprep.train(shop.dataset, max_steps=1, save_checkpoint_path=(other := tmp_path / "other.npz"))
    assert "is up to date" in export(shop.checkpoint, copy)[2]
    assert "pass --overwrite" in export(other, copy)[2]
    loaded = clickprep.load_bundle(copy)
    assert export(other, copy, "--overwrite")[0] == 0
    assert not np.allclose(clickprep.load_bundle(copy).scores_of(shop.batch), shop.scores)
    np.testing.assert_allclose(loaded.scores_of(shop.batch), shop.scores, atol=1e-6)
    assert "holds the input itself" in export(other, shop.dataset, "--overwrite")[2]
    another = shutil.copytree(shop.dataset, tmp_path / "dataset")
    assert "and no bundle" in export(other, another, "--overwrite")[2] and clickprep.verify(another).rows


def test_a_checkpoint_of_another_plan_is_refused(shop, tmp_path):
    clickprep.fit(write_log(tmp_path / "log", make_rows(50)), tmp_path / "other")
    with pytest.raises(clickprep.InputError, match="dense features"):
        clickprep.export(tmp_path / "other", shop.checkpoint, tmp_path / "bundle")
