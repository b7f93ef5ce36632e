"""`verify`, `inspect` and `transcode` on a dataset with side tables and the state of pasts."""

import shutil

import pytest

import clickprep
from tests import shop_job
from tests.clickprep.inspection.datasets import edit_table, faults_of, reseal


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    clickprep.prepare(shop_job.write_shop(root / "logs"), root / "data", recipe=shop_job.RECIPE)
    return root / "data"


def test_an_intact_one(shop, tmp_path):
    assert "tables and state" in clickprep.verify(shop).checked
    report = clickprep.inspect(shop)
    report.save_html(tmp_path / "report.html")
    for text in (str(report), (tmp_path / "report.html").read_text()):
        assert all(own in text for own in ("tables/users.parquet", "100.00% of rows", "state/4.parquet"))


@pytest.mark.parametrize("name", ["tables/users.parquet", "state/1.parquet"])
def test_damage(shop, tmp_path, name):
    copy = shutil.copytree(shop, tmp_path / "copy")
    edit_table(copy / name, lambda columns: [own.pop() for own in columns.values()])
    with pytest.raises(clickprep.InputError, match=name):
        shop_job.answer(copy)
    reseal(copy)
    assert "rows, but manifest.json gives" in faults_of(copy)[name]
    (copy / name).unlink()
    assert list(faults_of(copy)) == [name]


def test_a_transcoded_dataset_serves_alike(shop, tmp_path):
    clickprep.transcode(shop, tmp_path / "norm", format="norm")
    assert "tables and state" in clickprep.verify(tmp_path / "norm").checked
    assert shop_job.answer(tmp_path / "norm") == shop_job.answer(shop)
