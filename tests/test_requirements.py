"""Pip may choose any version that pyproject.toml allows, so each lower bound is one that the tests run on."""

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.packaging_files import ROOT, pins

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GROUPS = {"core": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
REQUIREMENTS = [
    pytest.param(requirement, id=f"{group}-{requirement.name}")
    for group, lines in GROUPS.items()
    for requirement in map(Requirement, lines)
    if requirement.name != PROJECT["name"]
]
# The other files of requirements/ serve one check each, which says too little about a version.
ENVIRONMENTS = [pins("main"), pins("nvtabular")]
# Bounds that no environment of CI has. Before changing one, run that package's tests on the new version.
RUN_BY_HAND = {
    "onnx": "1.17",  # only `export` uses it, beside PyTorch
    "pyspark": "3.5",  # it must match the user's cluster, while `make check-rapids` wants the last 3.5
    "torch": "2.11",  # as on GPU machines; a second PyTorch would add gigabytes to CI
    "typing-extensions": "4.1",  # the `nvtabular` image takes this pin, and its other packages need a newer one
}


@pytest.mark.parametrize("requirement", REQUIREMENTS)
def test_the_lower_bound_is_a_tested_version(requirement):
    name = canonicalize_name(requirement.name)
    tested = [each[name] for each in (*ENVIRONMENTS, RUN_BY_HAND) if name in each]
    bounds = [Version(each.version) for each in requirement.specifier if each.operator in (">=", "==")]
    assert len(bounds) == 1, f"give {requirement} one lower bound; the tests run on {tested}"
    assert bounds[0] in map(Version, tested), f"the lower bound of {requirement} is none of {tested}"
