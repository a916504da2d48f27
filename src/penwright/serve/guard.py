"""What every request passes through: who may call, how many at once, and how large and how slow they may be."""

import asyncio

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from penwright.serve.access import Access
from penwright.serve.limits import Limits, RefusalError
from penwright.serve.monitoring import Monitor
from penwright.serve.replies import error_response

PATIENCE = 60
"""Seconds that a client gets to send its body, or to make room for the next chunk, before it loses its place."""


class Guard:
    def __init__(self, app: ASGIApp, access: Access, limits: Limits, monitor: Monitor) -> None:
        self._app, self._access, self._limits, self._monitor = app, access, limits, monitor
        self._under_way = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def watched(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._monitor.responses.labels(message["status"]).inc()
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            async with asyncio.timeout(PATIENCE):
                await send(message)

        is_work = scope["method"] == "POST"
        try:
            self._access.check(scope["path"], Headers(scope=scope))
            if is_work and self._under_way >= self._limits.max_queue:
                raise RefusalError(f"{self._under_way} requests are queued (--max-queue). Try again shortly.", 429)
        except RefusalError as refusal:
            await error_response(refusal)(scope, receive, watched)
            return
        self._under_way += is_work
        try:
            await self._app(scope, receive, watched)
        finally:
            self._under_way -= is_work


async def read_body(request: Request, limits: Limits) -> bytes:
    # A page of another site can post a form or plain text without asking first, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RefusalError("Send JSON, with the header Content-Type: application/json.", 415)
    too_large = RefusalError(f"The body is larger than {limits.max_body_bytes:,} bytes (--max-body-bytes).", 413)
    if int(request.headers.get("content-length", 0)) > limits.max_body_bytes:
        raise too_large
    content = bytearray()
    try:
        async with asyncio.timeout(PATIENCE):
            async for chunk in request.stream():
                content += chunk
                if len(content) > limits.max_body_bytes:
                    raise too_large
    except TimeoutError:
        raise RefusalError(f"The body did not arrive within {PATIENCE} seconds.", 408) from None
    return bytes(content)
