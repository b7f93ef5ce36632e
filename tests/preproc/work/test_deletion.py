"""Scratch is deleted in the background, which must leak no descriptor and touch nothing else."""

import psutil

from preproc.work.files import delete_file, delete_folder

LARGE = bytes(1 << 20)


def test_a_folder_of_more_files_than_may_be_pending_leaves_nothing_open(tmp_path):
    for number in range(40):
        (tmp_path / "scratch" / str(number)).mkdir(parents=True)
        (tmp_path / "scratch" / str(number) / "rows").write_bytes(LARGE)
    before = psutil.Process().num_fds()
    delete_folder(tmp_path / "scratch")
    assert list(tmp_path.iterdir()) == []
    assert psutil.Process().num_fds() <= before


def test_a_name_can_be_used_again_at_once(tmp_path):
    path = tmp_path / "rows"
    path.write_bytes(LARGE)
    delete_file(path)
    assert not path.exists()
    delete_file(path)
    path.write_bytes(b"new")
    delete_folder(tmp_path / "absent")  # waits for what is pending
    assert path.read_bytes() == b"new"


def test_links_are_not_followed(tmp_path):
    for name in ("logs", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "logs" / "day_0").write_bytes(LARGE)
    (tmp_path / "scratch" / "file").symlink_to(tmp_path / "logs" / "day_0")
    for link in ("scratch/folder", "link"):
        (tmp_path / link).symlink_to(tmp_path / "logs")
    delete_folder(tmp_path / "scratch")
    delete_folder(tmp_path / "link")
    assert not (tmp_path / "scratch").exists()
    assert (tmp_path / "logs" / "day_0").read_bytes() == LARGE
