import numpy as np
import pytest

import clickprep
from tests.clickprep.inspection.datasets import edit_manifest, faults_of, reseal

NAME = "test/_file_list.keyset"


@pytest.fixture(params=["flags for all keys", "flags for listed keys"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("clickprep.inspection.verify.rows.BLOCK_KEYS", 7)
    if request.param == "flags for listed keys":
        monkeypatch.setattr("clickprep.inspection.verify.rows.DIRECT_KEYS", 0)
        monkeypatch.setattr("clickprep.inspection.verify.rows._MOST_SPARSENESS", 0)


@pytest.mark.parametrize(("format", "key_type"), [("norm", np.uint32), ("parquet", np.int64)])
def test_a_keyset_holds_exactly_the_keys_of_its_rows(copied, either_way, format, key_type):
    dataset = copied(format)
    assert "keysets" in clickprep.verify(dataset).checked
    keys = np.fromfile(dataset / NAME, key_type)
    absent = int(np.setdiff1d(np.arange(keys[-1]), keys)[0])
    for changed, cause in [
        (np.delete(keys, 9), f"lacks key {keys[9]}, which a row holds"),
        (keys[:0], f"lacks key {keys[0]}, which a row holds"),
        (np.union1d(keys, [absent]), f"holds key {absent}, which is in no row"),
        (np.append(keys, 10**9), "holds key 1000000000, which is in no row"),
        (np.insert(keys, 7, keys[6]), f"record 8: key {keys[6]} is not above the key before"),
    ]:
        changed.astype(key_type).tofile(dataset / NAME)
        reseal(dataset)
        assert faults_of(dataset) == {NAME: cause}


def test_without_a_manifest_keys_may_be_in_any_order_and_too_many(copied, either_way):
    dataset = copied("norm")
    (dataset / "manifest.json").unlink()
    keys = np.fromfile(dataset / NAME, np.uint32)
    np.append(keys[::-1], np.uint32(10**9)).tofile(dataset / NAME)
    assert "keysets" in clickprep.verify(dataset).checked
    keys[1:].tofile(dataset / NAME)
    assert list(faults_of(dataset)) == [NAME]


def test_parquet_needs_no_keyset(copied):
    dataset = copied("parquet")
    for path in dataset.glob("*/*.keyset"):
        path.unlink()
        edit_manifest(
            dataset, lambda manifest, path=path: manifest["files"].pop(f"{path.parent.name}/{path.name}")
        )
    assert "keysets" not in clickprep.verify(dataset).checked
