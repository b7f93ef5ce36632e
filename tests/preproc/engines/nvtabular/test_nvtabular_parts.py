"""The parts that need no NVTabular."""

import pyarrow as pa
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from clickprep_core.errors import InputError
from clickprep_core.settings import CONF
from preproc.engines.nvtabular.devices import Settings
from preproc.engines.nvtabular.partitions import Spelling
from preproc.engines.placement import require_gpu

TOKENS = st.text("ab\0\1é\U0001f600", min_size=1, max_size=9)


@given(st.lists(TOKENS, min_size=1, unique=True))
def test_a_spelling_can_be_undone_and_holds_no_nul(tokens):
    short = [token for token in tokens if len(token.encode()) <= 8]
    for spelling, column in ((Spelling.STRINGS, tokens), (Spelling.KEYS, short)):
        spelt = spelling.spell(pa.chunked_array([[None, *column]], pa.string())).combine_chunks()
        assert spelt[0].as_py() == spelling.value
        assert spelling.value not in spelt[1:].to_pylist()
        assert not any("\0" in str(value) for value in spelt.to_pylist())
        assert spelling.tokens(spelt[1:]).to_pylist() == column


def test_settings_come_as_text_or_numbers():
    assert Settings.of({"devices": "4", "spill_fraction": 0.5}) == Settings(devices=4, spill_fraction=0.5)


def test_every_shipped_profile_is_valid():
    sections = [yaml.safe_load(path.read_text()).get("nvtabular", {}) for path in CONF.glob("profiles/*")]
    assert {Settings.of(section).devices for section in sections} >= {1, 8, 16}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"device": 1}, "device: no such setting"),
        *(({"devices": value}, "devices: expected a whole") for value in (0, 1.5, True, "all", "inf")),
        *(({"spill_fraction": value}, "between 0 and 1") for value in (0, 1, "80%", "nan", [0.5])),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        Settings.of(given)


def test_hidden_gpus_are_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("CLICKPREP_CPU_COMMAND", raising=False)
    with pytest.raises(
        InputError, match=r"no NVIDIA GPU \(CUDA_VISIBLE_DEVICES is ''\).* leave out --engine"
    ):
        require_gpu("nvtabular")
