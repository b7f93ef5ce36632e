import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clickprep
from clickprep.deployment import requests
from tests.commands import outcome
from tests.recipe_reference import columns_of
from tests.servers import ask, serving
from tests.shop_job import REQUEST

pytestmark = pytest.mark.serve


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop.bundle) as running:
        yield running


def test_requests_side_by_side_get_the_checkpoint_s_scores(server, shop):
    shared, rows = shop.request["shared"], shop.request["rows"]
    forms = [
        shop.request,
        {"rows": [shared | row for row in rows]},
        {"shared": shared, "rows": {"item_id": [row["item_id"] for row in rows]}},
    ]
    with ThreadPoolExecutor(6) as pool:
        for status, answer in pool.map(lambda body: ask(f"{server.url}/predict", body), forms * 4):
            assert (status, answer["labels"]) == (200, ["click"])
            np.testing.assert_allclose(answer["scores"], shop.scores, atol=1e-6)
    assert ask(f"{server.url}/predict", {"rows": []}) == (200, {"labels": ["click"], "scores": []})


def test_encode_gives_the_transform_s_values(server, shop):
    status, answer = ask(f"{server.url}/encode", shop.request)
    schema = clickprep.open_dataset(shop.dataset).schema
    assert (status, list(answer["dense"])) == (200, list(schema.dense))
    assert {"click": [0] * 500} | answer["dense"] | answer["ids"] == columns_of(shop.batch, schema)


def test_health_and_other_paths(server):
    status, answer = ask(f"{server.url}/health")
    assert (status, answer["status"], answer["labels"]) == (200, "ok", ["click"])
    for path, expected in (("predict", 405), ("score", 404)):
        status, answer = ask(f"{server.url}/{path}")
        assert status == expected and "POST /predict" in answer["error"]


def nested(depth):
    return b'{"rows": [{"item_id": "i1", "x": ' + b"[" * (depth - 3) + b"]" * (depth - 3) + b"}]}"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "is not JSON"),
        (b"\xff\xfe\xfd", 400, "is not JSON"),
        (b'{"rows": [' + b"9" * 5000 + b"]}", 400, "is not JSON"),
        ([REQUEST], 400, "has no list of rows"),
        ({"rows": [REQUEST], "user": {}}, 400, "unknown key 'user'"),
        ({"rows": [REQUEST], "shared": []}, 400, "shared is a dict"),
        ({"rows": [REQUEST, 7]}, 400, "row 1: a row is a dict"),
        ({"rows": [REQUEST, REQUEST | {"users.age": "old"}]}, 400, "row 1: age: 'old' is not a finite"),
        ({"rows": [REQUEST | {"item_id": "\ud800"}]}, 400, "row 0: "),
        ({"rows": [{"item_id": "i1"}] * 2, "shared": REQUEST | {"ts": "2020-01-01"}}, 400, "logs end"),
        ({"rows": {"item_id": ["i1"], "device": []}, "shared": REQUEST}, 400, "differ in length"),
        (nested(requests.MOST_DEPTH), 400, "has no time"),
        (nested(requests.MOST_DEPTH + 1), 413, "limit of 10 levels"),
        (nested(100_000), 413, "limit of 10 levels"),
        ({"rows": [dict.fromkeys(map(str, range(10_000)))]}, 413, "10,001 different keys"),
        ({"rows": [{"items": [{f"k{at}": 1} for at in range(2000)]}]}, 413, "4,000,001 cells"),
        ({"rows": [{}] * 10_001}, 413, "has 10,001 rows"),
        ({"rows": {"items": {"brand": [1] * 10_001}}}, 413, "has 10,001 rows"),
        ({"rows": [{}] * 10_000, "shared": {"clicked": ["i1"] * 1000}}, 413, "once for each of 10,000 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(server, body, status, cause):
    for path in ("predict", "encode"):
        found, answer = ask(f"{server.url}/{path}", body)
        assert found == status and cause in answer["error"]


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_large_body_is_refused_before_it_ends(server, is_announced):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
    connection.putrequest("POST", "/predict")
    connection.putheader(*(("Content-Length", 10**12) if is_announced else ("Transfer-Encoding", "chunked")))
    size = requests.MOST_BYTES + 1
    connection.endheaders(None if is_announced else b"%x\r\n%s\r\n" % (size, b" " * size))
    response = connection.getresponse()
    assert (response.status, json.load(response)) == (413, {"error": "the request is over the limit of 4 MB"})
    connection.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_finishes_a_request_and_stops_cleanly(shop, number):
    body = json.dumps(shop.request).encode()
    with serving(shop.bundle) as server, socket.create_connection(("127.0.0.1", server.port)) as client:
        head = b"POST /predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
        client.sendall(head % len(body))
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(number)
        client.sendall(body)
        with client.makefile("rb") as answer:
            assert len(json.loads(answer.read().partition(b"\r\n\r\n")[2])["scores"]) == 500
        assert (server.process.wait(20), server.process.stderr.read()) == (0, "")


def test_what_keeps_it_from_starting(server, shop):
    status, _, errors = outcome("serve", shop.bundle, "--port", server.port)
    assert status == 2 and f"cannot listen on 127.0.0.1 at port {server.port}" in errors
    status, _, errors = outcome("serve", shop.dataset)
    assert status == 2 and "holds no bundle" in errors
