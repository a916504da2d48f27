"""The answer to one order, from its first piece to its last or to the client's leaving."""

import asyncio
import contextlib
import time

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from penwright.serve.limits import RefusalError
from penwright.serve.monitoring import Monitor
from penwright.serve.orders import Order
from penwright.serve.pieces import Piece
from penwright.serve.replies import Reply, error_body, error_response, event, json_response, refusal_of
from penwright.serve.worker import Worker

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Answer(Response):
    """The status waits for the first piece, so that a request which the model refuses still gets a 4xx."""

    def __init__(self, order: Order, reply: Reply, worker: Worker, monitor: Monitor) -> None:
        super().__init__()
        self._order, self._reply, self._worker, self._monitor = order, reply, worker, monitor
        self._is_streaming = self._is_over = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Once the body has been read, all that can still arrive is the news that the client has gone.
        tasks = [asyncio.ensure_future(self._answer(scope, receive, send)), asyncio.ensure_future(receive())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # This is how uvicorn ends the requests that outlast the drain.
            tasks[0].cancel()
            await self._refuse(RefusalError("The server is shutting down.", 503), scope, receive, send)
            return
        finally:
            for task in tasks:
                task.cancel()
        if not self._is_over:
            self._monitor.abandoned.labels(self._order.model.name).inc()
        with contextlib.suppress(TimeoutError):
            done.pop().result()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        name, monitor, reply = self._order.model.name, self._monitor, self._reply
        try:
            whole = json_response(reply.whole(await self._follow(send)))
        except TimeoutError:
            raise
        except Exception as error:
            monitor.faults.labels(name).inc((refusal := refusal_of(error)).status >= 500)
            await self._refuse(refusal, scope, receive, send)
        else:
            monitor.prompt_tokens.labels(name).inc(self._order.prompt_tokens)
            monitor.new_tokens.labels(name).inc(reply.new_tokens)
            await self._end(whole, reply.ending(), scope, receive, send)

    async def _refuse(self, refusal: RefusalError, scope: Scope, receive: Receive, send: Send) -> None:
        await self._end(error_response(refusal), event(error_body(refusal)), scope, receive, send)

    async def _end(self, whole: Response, last_event: str, scope: Scope, receive: Receive, send: Send) -> None:
        self._is_over = True
        if self._is_streaming:
            await send({"type": "http.response.body", "body": last_event.encode()})
        else:
            await whole(scope, receive, send)

    async def _follow(self, send: Send) -> list[Piece]:
        """Streams the pieces, or returns them."""
        name, start, kept = self._order.model.name, time.monotonic(), list[Piece]()
        async with contextlib.aclosing(self._worker.pieces(self._order)) as pieces:
            async for piece in pieces:
                if not (kept or self._is_streaming):
                    self._monitor.first_text.labels(name).observe(time.monotonic() - start)
                if not self._order.body.stream:
                    kept.append(piece)
                    continue
                if not self._is_streaming:
                    self._is_streaming = True
                    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                await send({"type": "http.response.body", "body": self._reply.chunk(piece).encode(), "more_body": True})
        self._monitor.whole_text.labels(name).observe(time.monotonic() - start)
        return kept
