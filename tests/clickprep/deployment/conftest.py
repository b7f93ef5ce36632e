from types import SimpleNamespace

import pytest

import clickprep
from tests import shop_job


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A bundle with joins and pasts, a request for one user's 500 candidates, and the checkpoint's scores."""
    folder = tmp_path_factory.mktemp("deployed")
    dataset, checkpoint, bundle = folder / "data", folder / "model.npz", folder / "bundle"
    clickprep.prepare(shop_job.write_shop(folder / "logs", 3000), dataset, recipe=shop_job.RECIPE)
    clickprep.train(dataset, max_steps=20, base_device="cpu", save_checkpoint_path=checkpoint)
    clickprep.export(dataset, checkpoint, bundle)
    user = {name: value for name, value in shop_job.REQUEST.items() if name != "item_id"}
    rows, transform = [{"item_id": f"i{number}"} for number in range(500)], clickprep.load_transform(dataset)
    batch = transform.encode([user | row for row in rows])
    scores = clickprep.load_model(checkpoint, transform).predict(batch)
    assert len(set(scores[:, 0])) > 10 and len(batch.ids[2].values) >= 500  # the user has a past
    request = {"shared": user, "rows": rows}
    return SimpleNamespace(
        dataset=dataset, checkpoint=checkpoint, bundle=bundle, request=request, batch=batch, scores=scores
    )
