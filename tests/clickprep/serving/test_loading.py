"""Index files, damage, threads, pickles, and what loading a transform loads."""

import pickle
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import clickprep
from clickprep import InputError
from clickprep_core.checksum import Checksum
from preproc.lookup import token_index
from preproc.vocabulary import files
from tests.recipe_reference import columns_of, make_events
from tests.reference import contents


def index_of(path, tokens):
    files.write_vocabulary(path, [pa.record_batch({"token": tokens, "count": [1] * len(tokens)})])
    return token_index.open_index(path, Checksum.of_file(path))


def assert_finds(index, tokens, absent):
    expected = [*range(1, len(tokens) + 1), *[0] * len(absent)]
    assert [index.rank_of(token) for token in tokens + absent] == expected
    assert index.ranks_of(pa.array(["skipped", *tokens, *absent, None])[1:]).tolist() == [*expected, 0]
    assert [index.token_of(rank) for rank in range(1, len(tokens) + 1)] == tokens


def test_a_large_vocabulary_of_many_row_groups(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(files, "_GROUP_BYTES", 100_000)
    draw = random.Random(0)
    tokens = [f"{'é' * draw.randrange(12)}{number}" for number in range(45_000)]
    assert_finds(index_of(tmp_path / "vocabulary", tokens[:40_000]), tokens[:40_000], tokens[40_000:])
    [file] = cache.glob("*.index")
    assert file.stat().st_size <= 2 * len("".join(tokens[:40_000]).encode()) + 16 * 40_000


def test_tokens_with_one_hash_are_told_apart_by_every_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(token_index, "xxh64", lambda tokens, seed: np.full(len(tokens), -1))
    monkeypatch.setattr(token_index, "xxh64_intdigest", lambda token, seed: 2**64 - 1)
    changed = ["a" * at + "b" + "a" * (length - at - 1) for length in range(1, 20) for at in range(length)]
    assert_finds(index_of(tmp_path / "vocabulary", changed), changed, ["a" * length for length in range(20)])


@pytest.mark.parametrize("damage", ["empty", "cut", "longer", "flipped", "foreign"])
def test_a_damaged_index_is_built_again(tmp_path, cache, damage):
    index_of(tmp_path / "other", ["c", "b", "a"])
    [other] = cache.glob("*.index")
    index_of(tmp_path / "own", ["a", "b", "c"])
    [own] = set(cache.glob("*.index")) - {other}
    sound = own.read_bytes()
    damaged = {"empty": b"", "cut": sound[:-9], "longer": sound * 2, "flipped": sound.replace(b"abc", b"acb")}
    own.write_bytes(damaged.get(damage, other.read_bytes()))
    assert_finds(index_of(tmp_path / "own", ["a", "b", "c"]), ["a", "b", "c"], ["d"])
    assert own.read_bytes() == sound


def test_loads_at_once_build_each_index_once_and_leave_the_dataset_alone(shop, cache, monkeypatch):
    built, build, before = [], token_index._build, contents(shop)
    monkeypatch.setattr(token_index, "_build", lambda path, *rest: built.append(path) or build(path, *rest))
    with ThreadPoolExecutor(4) as pool:
        transforms = list(pool.map(clickprep.load_transform, [shop] * 4))
    assert {each.encode({"user_id": "u1"}).ids[0].item() for each in transforms} == {1}
    assert sorted(built) == sorted(cache.glob("*.index")) and len(built) == 4
    assert contents(shop) == before


def test_a_damaged_vocabulary_is_noticed_though_its_index_is_there(shop, cache, tmp_path):
    copy = shutil.copytree(shop, tmp_path / "copy")
    clickprep.load_transform(copy)
    path = copy / "vocabulary" / "cat_0.parquet"
    path.write_bytes(path.read_bytes().replace(b"u1", b"v1", 1))
    with pytest.raises(InputError, match=r"cat_0\.parquet: is missing, or differs from its checksum"):
        clickprep.load_transform(copy)
    with pytest.raises(InputError, match="holds no vocabulary"):
        clickprep.load_transform(tmp_path)


def test_threads_share_a_transform_and_its_errors_stay_apart(shop, cache):
    transform = clickprep.load_transform(shop)

    def serve(rows):
        try:
            return columns_of(transform.encode(rows), transform.schema)
        except InputError as error:
            return str(error)

    rows = [
        event | {"price": f"p{at}"} if at % 7 == 0 else event for at, event in enumerate(make_events(120))
    ]
    requests = rows + [rows[at : at + 4] for at in range(30)]
    expected = list(map(serve, requests))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, requests)) == expected


def test_a_pickle_refuses_a_folder_that_has_changed(fitted):
    pickled = pickle.dumps(fitted(["vocab"], "a", "b", "b"))
    fitted(["vocab"], "a", "a", "a", "b")
    with pytest.raises(InputError, match="has changed since this transform was pickled"):
        pickle.loads(pickled)


WORKER = """
import datetime, gc, pickle, sys
import numba, pyarrow as pa

def loaded():
    kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
    return {*sys.modules, *(f"{each.__name__}{own}" for each in kernels for own in each.signatures)}

transform, rows = pickle.load(sys.stdin.buffer)
before = loaded()
rows += [{"price": " 1e3", "user_id": 7.0, "history": [1, "a "], "ts": datetime.date(2026, 3, 1)}]
rows += [{"price": None, "user_id": '"u1"', "ts": "2026/03/01 10:00 +01"}, {"price": 2.0, "ts": 1772409599}]
for request in (*rows, rows, rows[-1:], [{"price": 1}, {"price": None}], pa.Table.from_pylist(rows[:3])):
    transform.encode(request)
print(sorted(loaded() - before), [m for m in sys.modules if m.startswith(("torch", "preproc.engines"))])
print(transform.encode(rows[0]).dense.tolist())
"""


def test_a_worker_gets_a_small_pickle_and_its_requests_load_nothing(shop):
    transform, rows = clickprep.load_transform(shop), make_events(3)
    assert len(pickle.dumps(transform)) < 1000
    printed = subprocess.check_output([sys.executable, "-c", WORKER], input=pickle.dumps((transform, rows)))
    assert printed.decode().splitlines() == ["[] []", str(transform.encode(rows[0]).dense.tolist())]
