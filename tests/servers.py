"""Running `clickprep serve` on a free port of 127.0.0.1, and asking it."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

# A server that imports PyTorch fails.
_PROGRAM = "import sys; sys.modules['torch'] = None; from clickprep.cli import main; main()"


@contextmanager
def serving(bundle, python=sys.executable):
    command = [python, "-c", _PROGRAM, "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            url = re.fullmatch(r"listening on (http://127\.0\.0\.1:(\d+))\n", line)
            assert url, line + process.stderr.read()
            yield SimpleNamespace(url=url[1], port=int(url[2]), process=process)
        finally:
            process.terminate()


def ask(url, body=None):
    """Give the status and the JSON of the answer. Bytes are sent as they are."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        response = build_opener(ProxyHandler({})).open(url, data, timeout=60)
    except HTTPError as error:
        response = error
    with response:
        return response.status, json.loads(response.read() or "null")
