import re
import subprocess
import sys
from pathlib import Path

import pytest

import clickprep

ROOT = Path(__file__).parents[2]


@pytest.mark.train
def test_each_public_name_is_typed_documented_and_there():
    typed = re.findall(r" import (\w+) as \1\b", Path(clickprep.__file__).read_text())
    assert (
        sorted(typed)
        == dir(clickprep)
        == sorted([*clickprep.__all__, "train", "TorchDataset", "load_model", "predict", "export"])
    )
    for name in typed:
        assert getattr(clickprep, name).__name__ == name
        assert f"`{name}" in (ROOT / "docs" / "reference.md").read_text()


def test_names_load_on_first_use_and_a_star_import_needs_no_pytorch():
    program = """
import sys
sys.modules["torch"] = None  # importing it now fails
import clickprep
print("numpy" in sys.modules)
from clickprep import *
print(prepare.__name__, Recipe.__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "False\nprepare Recipe\n"
