from contextlib import contextmanager, nullcontext
from unittest.mock import patch

from preproc.engines import placement
from tests.preproc.engines.setups import Setup


@contextmanager
def on_processes(folder):
    with patch.multiple(placement, MOST_THREADS=1, FEWEST_PROCESS_FIELDS=0):
        yield {"workers": 2, "memory_limit": "2GB"}


SETUPS = {
    "local": Setup(lambda folder: nullcontext({"workers": 3})),
    "local-processes": Setup(on_processes, core_only=True),
}
