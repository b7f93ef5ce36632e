import shutil
from types import SimpleNamespace

import pytest

from clickprep import InputError, synth
from clickprep.synthetic import publication
from transcode.formats.registry import FORMAT_NAMES

each_format = pytest.mark.parametrize("format", ["criteo", *FORMAT_NAMES])


@pytest.fixture(autouse=True)
def _short_trials(monkeypatch):
    monkeypatch.setattr(publication, "_TRIAL_BYTES", 1 << 19)


@each_format
def test_more_rows_than_any_disk_holds_are_refused(tmp_path, format):
    with pytest.raises(InputError, match=r"100,000,000,000,000 rows take about .* is free"):
        synth(tmp_path / "out", rows=10**14, format=format)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("format", ["criteo", "csv"])
def test_text_is_judged_by_its_real_size_and_not_by_its_longest_line(tmp_path, monkeypatch, format):
    size = sum(each.size for each in synth(tmp_path / "first", rows=5000, format=format).files.values())
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=size))
    assert sum(synth(tmp_path / "fits", rows=5000, format=format).rows.values()) == 5000
    with pytest.raises(InputError, match="ask for fewer rows"):
        synth(tmp_path / "more", rows=6000, format=format)
