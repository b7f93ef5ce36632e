"""What docs/own-logs.md says of NVTabular, with a workflow that the real NVTabular fits."""

import re
from pathlib import Path

import numpy as np

import clickprep
from tests.preproc.engines.nvtabular_setups import MARKS
from tests.test_documentation import ROOT, blocks

pytestmark = MARKS
PAGE = "docs/own-logs.md"


def test_tokens_keep_the_workflow_s_ids(tmp_path, monkeypatch):
    import nvtabular as nvt
    import pandas as pd

    monkeypatch.chdir(tmp_path)
    Path("recipe.yaml").write_text(*blocks(PAGE, "yaml"))
    old = pd.DataFrame({"item_id": ["lamp"] * 90 + ["desk"] * 60 + ["sofa"] * 30})
    nvt.Workflow(["item_id"] >> nvt.ops.Categorify()).fit(nvt.Dataset(old, cpu=True)).save("workflow")
    new = pd.DataFrame({"click": [0, 1, 0] * 60, "item_id": ["rug", "sofa", "desk", "sofa"] * 45})
    clickprep.prepare(new, "data", recipe="recipe.yaml")
    rows = pd.DataFrame({"item_id": ["lamp", "desk", "sofa", None, "vase", "rug"]})
    theirs = nvt.Workflow.load("workflow").transform(nvt.Dataset(rows, cpu=True)).compute()["item_id"]
    assert theirs.tolist() == [3, 4, 5, 1, 2, 2]
    assert clickprep.load_transform("data").encode(rows).ids[0].tolist() == [3, 4, 5, 0, 1, 6]
    assert clickprep.verify("data").rows["train"] == 144


def test_the_steps_for_numbers_give_the_operators_values(tmp_path):
    import nvtabular as nvt
    import pandas as pd

    ops, rows = nvt.ops, pd.DataFrame({"x": [0.0, 1, 2.5, 7, 40]})
    spread = float(rows["x"].mean()), float(rows["x"].std())
    for operator, step, shift in [
        (ops.Clip(1, 7), {"clip": [1, 7]}, 0),
        (ops.LogOp(), {"log": 1}, 0),
        (ops.Normalize(), {"scale": spread}, 0),
        (ops.NormalizeMinMax(), "min_max", 0),
        (ops.Bucketize([1, 7]), {"buckets": [1, 7]}, 1),
    ]:
        theirs = (
            nvt.Workflow(["x"] >> operator).fit_transform(nvt.Dataset(rows.copy(), cpu=True)).compute()["x"]
        )
        clickprep.fit(rows, tmp_path, recipe={"features": {"x": [step]}, "split": "none"}, overwrite=True)
        batch = clickprep.load_transform(tmp_path).encode(rows)
        np.testing.assert_allclose(batch.ids[0] if shift else batch.dense[:, 0], theirs + shift, atol=1e-6)


def test_the_operators_are_nvtabular_s():
    import nvtabular as nvt

    firsts = re.findall(r"^\| (`.*?) \|", (ROOT / PAGE).read_text(), re.MULTILINE)
    named = re.findall(r"`([A-Z]\w+)[`(]", "".join(firsts))
    assert len(named) > 20 and [name for name in named if not hasattr(nvt.ops, name)] == []
