import gzip
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from clickprep_core.text import archives, source
from preproc.logs import unpacking
from preproc.planning.planner import plan
from tests.preproc.engines.local_setups import on_processes
from tests.preproc.prepare.test_input_forms import ROWS
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import as_text, contents

KINDS = ["zip", "tar", "tar.gz", "tar.bz2"]


def days(count):
    """In the reverse of the order in which they are read, and every third compressed by itself."""
    texts = {day: as_text(ROWS[day::count]).encode() for day in reversed(range(count))}
    return {f"day_{day}": text if day % 3 else gzip.compress(text) for day, text in texts.items()}


def packed(folder, kind, files):
    path = folder / f"logs-{len(files)}.{kind}"
    if kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, f"w:{kind[4:]}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def unpacked(folder, files):
    (folder / "plain").mkdir()
    for name, data in files.items():
        (folder / "plain" / name).write_bytes(data)
    return folder / "plain"


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read of a stored file."""
    sizes = []

    class Counting(io.BytesIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

        def readinto(self, target):
            sizes.append(super().readinto(target))
            return sizes[-1]

    monkeypatch.setattr(source, "open_stored", lambda location: Counting(Path(location.path).read_bytes()))
    return sizes


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_is_read_a_few_times_however_many_its_members(prepare, tmp_path, bytes_read, kind):
    files = days(40)
    expected = contents(prepare(unpacked(tmp_path, files)))
    bytes_read.clear()
    archive = packed(tmp_path, kind, files)
    assert contents(prepare(archive)) == expected
    assert sum(bytes_read) < 10 * archive.stat().st_size


@pytest.mark.parametrize("options", [{}, {"max_rows": 100}])
def test_what_a_copy_lacks_comes_from_the_archive(prepare, tmp_path, monkeypatch, options):
    monkeypatch.setattr(archives, "HEAD_BYTES", 70)
    monkeypatch.setattr(unpacking, "_TRIAL_FIELD_BYTES", 1)
    monkeypatch.setattr(unpacking, "_TRIAL_SPARE_BYTES", 0)
    expected = contents(prepare(unpacked(tmp_path, days(4)), **options))
    assert contents(prepare(packed(tmp_path, "tar.gz", days(4)), **options)) == expected


def test_worker_processes_unpack_and_read_ahead(prepare, tmp_path):
    files = {"day_1": as_text(ROWS[:20]).encode(), "day_0": gzip.compress(as_text(ROWS).encode())}
    expected = contents(prepare(unpacked(tmp_path, files)))
    with on_processes(tmp_path) as options:
        assert contents(prepare(packed(tmp_path, "tar.gz", files), **options)) == expected


def test_the_disk_estimate_includes_the_unpacked_members(tmp_path):
    files = days(4)
    planned = plan(packed(tmp_path, "tar.gz", files | {"README": b"words"}), tmp_path / "out")
    assert unpacking.copied_bytes(planned.logs) == sum(map(len, files.values()))
    assert planned.disk_need().scratch > sum(map(len, files.values()))


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_a_members_place_is_no_part_of_the_fingerprint(tmp_path, kind):
    member = plan(packed(tmp_path, kind, days(2)), tmp_path / "out").logs[0].source
    bare = source.Source(member.location, member.size, member.stamp, member.packing, member.member)
    assert member.entry is not None
    assert repr(member) == repr(bare)


@pytest.mark.parametrize("compression", ["", "gz"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_of_a_member_that_was_updated_the_last_version_is_read(prepare, tmp_path, compression, is_sparse):
    """`tar --update` appends the new version, and unpacking leaves only that."""
    old, new = (as_text(rows).encode() for rows in (ROWS[:50], ROWS[50:]))
    with tarfile.open(tmp_path / "logs.tar", f"w:{compression}") as archive:
        for name, data in (("./log", old), ("log", old), ("log", new)):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            member.pax_headers = {"GNU.sparse.map": f"0,{len(data)}"} if is_sparse else {}
            archive.addfile(member, io.BytesIO(data))
    assert contents(prepare(tmp_path / "logs.tar")) == contents(prepare(unpacked(tmp_path, {"log": new})))


def test_a_bad_row_is_named_by_its_member(refusal, tmp_path):
    files = days(3)
    files["day_1"] += b"1\t2\n"
    assert refusal(packed(tmp_path, "tar.gz", files)).startswith(
        f"logs-3.tar.gz/day_1:{len(ROWS[1::3]) + 1}: found 2 fields"
    )


def test_a_tar_that_is_cut_inside_its_last_member(refusal, tmp_path):
    archive = packed(tmp_path, "tar", {"a": as_text(ROWS).encode(), "b": as_text(ROWS).encode()})
    archive.write_bytes(archive.read_bytes().rstrip(b"\0")[:-1000])
    assert "the tar data is cut short or damaged" in refusal(archive)


class TestOneLargeCompressedFile:
    @pytest.fixture(autouse=True)
    def pieces(self, monkeypatch):
        """Note the streams that are decompressed ahead, in pieces that end inside lines."""
        self.streams = []
        monkeypatch.setattr(source, "_PIECE_BYTES", 333)
        read_ahead = source.ReadAhead
        monkeypatch.setattr(source, "ReadAhead", lambda s: self.streams.append(s) or read_ahead(s))
        before = threading.active_count()
        yield
        assert threading.active_count() <= before + 1  # tqdm's monitor may have started

    def test_it_gives_the_bytes_of_the_plain_file(self, prepare, tmp_path):
        text = as_text(ROWS).encode()
        (tmp_path / "log").write_bytes(text)
        (tmp_path / "packed").write_bytes(gzip.compress(text[:999]) + gzip.compress(text[999:]))
        expected = contents(prepare(tmp_path / "log"))
        assert contents(prepare(tmp_path / "packed", workers=1)) == expected
        assert not self.streams
        with tiny_tasks():
            assert contents(prepare(tmp_path / "packed", workers=2)) == expected
        assert len(self.streams) == 1

    def test_damage_beyond_the_sample_is_reported(self, refusal, tmp_path):
        (tmp_path / "log").write_bytes(gzip.compress(as_text(ROWS).encode() * 300, 1)[:-20])
        assert refusal(tmp_path / "log", workers=2).startswith("log: the gzip data is cut short or damaged")
        assert self.streams
