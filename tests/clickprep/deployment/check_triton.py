"""A bundle on the real Triton server, and on the oldest versions of the extra `serve`. `make check-triton` runs it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest

from tests.servers import ask, serving

ROOT = Path(__file__).parents[3]
TRITON, OLDEST = ROOT / ".tools/triton/pytriton/tritonserver", ROOT / ".venv-nvtabular"


@pytest.fixture(scope="module")
def triton(shop, tmp_path_factory):
    """The URL of its models. The bundle is the repository, and a copy of its model has another name."""
    folder = tmp_path_factory.mktemp("triton")
    repository = shutil.copytree(shop.bundle, folder / "bundle")
    shutil.copytree(repository / "ranker", repository / "renamed")
    stub = TRITON / "python_backend_stubs/{}.{}/triton_python_backend_stub".format(*sys.version_info)
    for program in (shutil.copy(stub, TRITON / "backends/python"), TRITON / "bin/tritonserver"):
        Path(program).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = {"model-repository": repository, "backend-directory": TRITON / "backends", "http-port": port}
    flags |= {"http-address": "127.0.0.1", "allow-grpc": "false", "allow-metrics": "false"}
    environment = os.environ | {
        "PATH": f"{OLDEST / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "NUMBA_CACHE_DIR": str(OLDEST / "kernels"),
    }
    command = [TRITON / "bin/tritonserver", *(f"--{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command, env=environment) as server:
        try:
            while not is_ready(port):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v2/models"
        finally:
            server.terminate()


def is_ready(port):
    with suppress(URLError):
        return ask(f"http://127.0.0.1:{port}/v2/health/ready")[0] == 200
    return False


def infer(model, request):
    inputs = [{"name": "request", "datatype": "BYTES", "shape": [1], "data": [json.dumps(request)]}]
    return ask(f"{model}/infer", {"inputs": inputs})


@pytest.mark.parametrize("name", ["ranker", "renamed"])
def test_triton_gives_the_checkpoint_s_scores(triton, shop, name):
    status, answer = infer(f"{triton}/{name}", shop.request)
    outputs = {each["name"]: each for each in answer["outputs"]}
    assert (status, outputs["labels"]["data"], outputs["scores"]["shape"]) == (200, ["click"], [500, 1])
    np.testing.assert_allclose(outputs["scores"]["data"], shop.scores[:, 0], atol=1e-6)


def test_triton_names_the_cause_of_a_bad_request_and_goes_on(triton, shop):
    status, answer = infer(f"{triton}/ranker", {"rows": [{"item_id": "i1", "ts": "soon \ud800"}]})
    assert status == 400 and "row 0" in answer["error"]
    status, answer = infer(f"{triton}/ranker", {"shared": shop.request["shared"], "rows": []})
    assert status == 200 and [0, 1] in [each["shape"] for each in answer["outputs"]]


def test_the_server_on_the_oldest_versions(shop, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(OLDEST / "kernels"))
    with serving(shop.bundle, OLDEST / "bin/python") as server:
        np.testing.assert_allclose(
            ask(f"{server.url}/predict", shop.request)[1]["scores"], shop.scores, atol=1e-6
        )
        assert ask(f"{server.url}/encode", b"{")[0] == 400
        server.process.terminate()
        assert server.process.wait(20) == 0
