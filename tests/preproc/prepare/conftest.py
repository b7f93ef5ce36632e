import itertools
import logging

import pytest

import clickprep
from tests import commands


@pytest.fixture
def prepare(tmp_path):
    """`clickprep.prepare` into a new folder, which it returns."""
    numbers = itertools.count()

    def into_new_folder(inputs, **options):
        output = tmp_path / f"dataset-{next(numbers)}"
        clickprep.prepare(inputs, output, **{"frequency_limit": 2, **options})
        return output

    return into_new_folder


@pytest.fixture
def refusal(prepare, tmp_path):
    """The message with which `prepare` refuses, less the temporary folder's path."""

    def message(inputs, **options):
        before = set(tmp_path.glob("dataset-*/feature_spec.yaml"))
        with pytest.raises(clickprep.InputError) as raised:
            prepare(inputs, **options)
        assert set(tmp_path.glob("dataset-*/feature_spec.yaml")) == before
        return str(raised.value).replace(f"{tmp_path}/", "")

    return message


@pytest.fixture
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("clickprep"), "propagate", True)
    caplog.set_level(logging.INFO, "clickprep")
    return caplog


@pytest.fixture
def command():
    return commands.run
