"""Datasets at URLs as inputs."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest

import clickprep
from clickprep import DamageError, InputError
from tests import shop_job
from tests.object_stores.memory import ROOT, URL, put, stored, synth
from tests.reference import contents, make_rows, write_log
from transcode.formats.registry import FORMAT_NAMES


def rows_of(path, split="train"):
    [batch] = clickprep.open_dataset(path).batches(split)
    return np.column_stack([batch.labels, batch.dense, *batch.ids]).tolist()


def flip(name):
    data = stored()[name]
    put(name, bytes([data[0] ^ 1]) + data[1:])


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_a_url_gives_the_rows_of_a_folder(format, tmp_path, requests, cache):
    synth(tmp_path / "local", format=format)
    synth(URL, format=format)
    for name in ("", "/", "/manifest.json", "/feature_spec.yaml"):
        assert rows_of(URL + name) == rows_of(tmp_path / "local")
    assert sorted(requests.read) == sorted(stored().keys() - {"manifest.json"})
    report = clickprep.inspect(URL)
    assert report.path == URL and str(cache) not in report.to_json() + str(report)


@pytest.mark.parametrize("name", ["test", "test/_file_list.txt"])
def test_a_split_needs_no_rows_of_the_others(name, requests):
    synth(URL, format="parquet")
    assert clickprep.verify(f"{URL}/{name}").rows == {"test": 2}
    rows = rows_of(f"{URL}/{name}", "test")
    assert not any(each.startswith("train/") for each in requests.read)
    assert rows == rows_of(URL, "test")


def test_readers_at_once_download_once(requests):
    synth(URL)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(rows_of, [URL] * 3)
    assert others == [first, first] and len(requests.read) == len(set(requests.read))


def test_a_replaced_dataset_is_read_anew(tmp_path):
    synth(URL)
    opened, old = clickprep.open_dataset(URL), rows_of(URL)
    synth(URL, seed=1, overwrite=True)
    synth(tmp_path / "local", seed=1)
    assert rows_of(URL) == rows_of(tmp_path / "local") != old
    assert rows_of(opened.folder) == old


def test_a_damaged_object_never_reaches_the_cache():
    synth(URL)
    flip("train/numerical.bin")
    for _ in range(2):
        with pytest.raises(InputError) as raised:
            clickprep.open_dataset(URL)
        assert str(raised.value).startswith(f"{URL}/train/numerical.bin: differs from its checksum")


def test_verify_reads_the_store_and_not_the_cache(cache):
    synth(URL)
    folder = clickprep.open_dataset(URL).folder
    assert str(clickprep.verify(URL)).startswith(f"{URL}: intact")
    flip("train/numerical.bin")
    fsspec.filesystem("memory").rm_file(ROOT + "test/label.bin")
    with pytest.raises(DamageError) as raised:
        clickprep.verify(URL)
    assert list(raised.value.faults) == [f"{URL}/test/label.bin", f"{URL}/train/numerical.bin"]
    assert str(raised.value).startswith(f"{URL}: damage in 2 files")
    assert list((cache / "datasets").iterdir()) == [folder]


def test_refusals_name_the_url(monkeypatch, logs, tmp_path):
    def refusal(call, *arguments, **options):
        with pytest.raises(InputError) as raised:
            call(*arguments, **options)
        return str(raised.value)

    assert refusal(clickprep.open_dataset, URL).startswith(f"{URL}: found no manifest.json")
    synth(URL)
    assert refusal(clickprep.verify, f"{URL}/tset").startswith(f"{URL}/tset: found no manifest.json")
    assert refusal(clickprep.open_dataset(URL).rows, "tset").startswith(f"{URL} has no split")
    options = clickprep.InputOptions(dense_dim=3)
    assert f"{URL}/feature_spec.yaml" in refusal(clickprep.inspect, URL, input_options=options)
    message = refusal(clickprep.prepare, logs, tmp_path / "out", vocabulary=URL)
    assert message.startswith(f"{URL}: holds no vocabulary")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    assert "point XDG_CACHE_HOME at another disk" in refusal(clickprep.verify, URL)


def test_transcode_is_up_to_date_without_a_download(tmp_path, cache, requests):
    synth(URL)
    manifest = clickprep.transcode(URL, tmp_path / "raw", format="raw")
    assert rows_of(tmp_path / "raw") == rows_of(URL)
    assert manifest.inputs[0]["path"] == URL
    shutil.rmtree(cache)
    requests.read.clear()
    assert clickprep.transcode(URL, tmp_path / "raw", format="raw") == manifest and not requests.read
    synth(URL, seed=1, overwrite=True)
    with pytest.raises(InputError, match="other inputs or settings"):
        clickprep.transcode(URL, tmp_path / "raw", format="raw")


@pytest.mark.parametrize("option", ["vocabulary", "extend"])
def test_a_vocabulary_needs_no_rows(option, logs, tmp_path, requests):
    later = write_log(tmp_path / "later.tsv", make_rows(60, seed=1))
    for name, first in (("local", tmp_path / "first"), ("remote", URL)):
        clickprep.prepare(logs, first, frequency_limit=2)
        clickprep.prepare(later, tmp_path / name, **{option: first})
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
    assert {name.split("/")[0] for name in requests.read} == {"vocabulary"}


def test_what_fit_wrote(logs):
    clickprep.fit(logs, URL, frequency_limit=2)
    assert clickprep.inspect(URL).path == clickprep.verify(URL).path == URL


def test_a_transform_pickles_its_url(logs, tmp_path, cache, requests, monkeypatch):
    monkeypatch.setattr("preproc.lookup.token_index.index_folder", lambda: tmp_path)
    clickprep.prepare(logs, URL, frequency_limit=2, split="none", shuffle=False)
    pickled = pickle.dumps(clickprep.load_transform(URL))
    shutil.rmtree(cache)
    batch = pickle.loads(pickled).encode(make_rows(120))
    assert {name.split("/")[0] for name in requests.read} == {"vocabulary"}
    assert np.column_stack(batch.ids).tolist() == [row[14:] for row in rows_of(URL)]


def test_damage_in_the_cache_is_mended(requests):
    synth(URL)
    sound, path = rows_of(URL), clickprep.open_dataset(URL).folder / "train/numerical.bin"
    assert not path.parents[1].stat().st_mode & 0o077
    path.write_bytes(bytes(path.stat().st_size))
    requests.read.clear()
    assert rows_of(URL) == sound and requests.read == ["train/numerical.bin"]


def test_up_to_date_reads_the_objects_that_changed(requests):
    synth(URL)
    sound = stored()
    put("test/label.bin", sound["test/label.bin"])
    requests.written.clear()
    synth(URL)
    assert requests.read == ["test/label.bin"] and not requests.written
    flip("train/numerical.bin")
    synth(URL)
    assert stored() == sound


def test_tables_and_state_go_to_a_store_and_serve_from_it(tmp_path):
    logs = shop_job.write_shop("memory://bucket/shop")
    for output in (URL, tmp_path / "local"):
        clickprep.prepare(f"{logs}/day_[01].csv", output, recipe=shop_job.RECIPE)
    assert {"tables/items.parquet", "state/0.parquet"} <= stored().keys()
    assert shop_job.answer(URL) == shop_job.answer(tmp_path / "local")
    for old, new in [(URL, "from_store"), (tmp_path / "local", "from_disk")]:
        clickprep.prepare(f"{logs}/day_2.csv", tmp_path / new, extend=old)
    assert contents(tmp_path / "from_store") == contents(tmp_path / "from_disk")
    flip("state/0.parquet")
    with pytest.raises(DamageError, match=r"state/0\.parquet"):
        clickprep.verify(URL)
