"""`clickprep serve`: a bundle behind HTTP."""

from __future__ import annotations

import json
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from clickprep.deployment.bundle import Bundle
from clickprep.deployment.requests import TooLargeError, parse_request, require_size
from clickprep_core.errors import InputError
from clickprep_core.machine import usable_cores
from clickprep_core.progress import log
from transcode.batch import arrow_columns

_MOST_CONNECTIONS = 256  # further ones get a 503
_BODY_SECONDS = 30
_STOP_SECONDS = 10  # that requests under way have to finish


def serve(bundle: Bundle, host: str, port: int) -> None:
    """Answer requests until SIGINT or SIGTERM. Port 0 takes a free one."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host} at port {port}: {error}") from None
    config = uvicorn.Config(
        _application(bundle),
        log_level="warning",
        lifespan="off",
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    with listener, suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has stopped
        # Without this, a response's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        log.info(f"listening on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _application(bundle: Bundle) -> Starlette:
    cores = anyio.CapacityLimiter(usable_cores())

    def predict(body: bytes) -> Any:
        return {"labels": bundle.labels, "scores": bundle.predict_json(body).tolist()}

    def encode(body: bytes) -> Any:
        schema = bundle.transform.named_schema
        columns = arrow_columns(schema, bundle.transform.encode(*parse_request(body)))
        roles = {"dense": schema.dense, "ids": [slot.name for slot in schema.slots]}
        return {role: {name: columns[name].to_pylist() for name in names} for role, names in roles.items()}

    def endpoint(work: Callable[[bytes], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            body = await _body(request)
            return await anyio.to_thread.run_sync(lambda: _response(work(body)), limiter=cores)

        return answer

    async def health(request: Request) -> Response:
        return _response(
            {"status": "ok", "labels": bundle.labels, "bundle": bundle.transform.manifest.fingerprint}
        )

    routes = [Route(f"/{work.__name__}", endpoint(work), methods=["POST"]) for work in (predict, encode)]
    refusals = dict.fromkeys((InputError, HTTPException), _refusal)
    return Starlette(routes=[*routes, Route("/health", health)], exception_handlers=refusals)


async def _body(request: Request) -> bytes:
    """A body that is too large is refused before the rest of it is read."""
    require_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        with anyio.fail_after(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                require_size(len(body))
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the whole request did not arrive within {_BODY_SECONDS} seconds") from None
    return bytes(body)


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        paths = "; there are POST /predict, POST /encode and GET /health" * (error.status_code in (404, 405))
        return _response({"error": error.detail + paths}, error.status_code, error.headers)
    return _response({"error": str(error)}, 413 if isinstance(error, TooLargeError) else 400)


def _response(content: Any, status: int = 200, headers: Any = None) -> Response:
    """Write the JSON as ASCII, since a message may quote text that UTF-8 cannot encode."""
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")
