import functools

import pytest

from preproc.engines.placement import count_gpus

_gpus = functools.cache(count_gpus)


def require_a_gpu():
    """The driver alone decides, so that a broken set-up on a machine with a GPU fails."""
    if not _gpus():
        pytest.skip("no NVIDIA GPU")
