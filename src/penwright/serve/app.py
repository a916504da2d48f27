"""The routes, and running them until a signal ends the server."""

import base64
import contextlib
import functools
import hashlib
import importlib.resources
import re
import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence

import prometheus_client
import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from penwright.errors import PenwrightError
from penwright.loading import AnyModel
from penwright.model import Model
from penwright.serve.access import Access
from penwright.serve.answering import Answer
from penwright.serve.catalogue import Catalogue
from penwright.serve.guard import Guard, read_body
from penwright.serve.lanes import Lane, SharedSteps, WholeTexts
from penwright.serve.limits import Limits, RefusalError
from penwright.serve.monitoring import Monitor
from penwright.serve.orders import order_of
from penwright.serve.protocol import Body, ChatBody, CompletionBody
from penwright.serve.replies import ChatReply, CompletionReply, Reply, error_response, json_response, refusal_of
from penwright.serve.worker import Worker


def run(app: FastAPI, listener: socket.socket, drain_seconds: int) -> None:
    """After SIGTERM no request is taken, and those under way get `drain_seconds` to finish."""
    config = uvicorn.Config(
        app, log_level="warning", ws="none", server_header=False, timeout_graceful_shutdown=drain_seconds
    )
    # uvicorn raises the signal again once it has drained, which would end the process as if it had been killed.
    signal.signal(signal.SIGTERM, lambda *_: None)
    uvicorn.Server(config).run([listener])


def create_app(
    models: Sequence[AnyModel], access: Access, limits: Limits, on_ready: Callable[[], object] = lambda: None
) -> FastAPI:
    catalogue, monitor, workers = Catalogue(models), Monitor(), dict[str, Worker]()

    def lane(model: AnyModel) -> Lane:
        return SharedSteps(model, catalogue.generator, limits) if isinstance(model, Model) else WholeTexts(model)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        workers.update({model.name: Worker(model.name, functools.partial(lane, model), monitor) for model in models})
        on_ready()
        yield
        for worker in workers.values():
            worker.stop()

    async def answer(request: Request, body: type[Body], reply: type[Reply]) -> Response:
        order = order_of(body.read(await read_body(request, limits)), catalogue, limits)
        return Answer(order, reply(order), workers[order.model.name], monitor)

    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.add_middleware(Guard, access=access, limits=limits, monitor=monitor)
    for kind in (PenwrightError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)

    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        return await answer(request, CompletionBody, CompletionReply)

    @app.post("/v1/chat/completions")
    async def chat_completions(request: Request) -> Response:
        return await answer(request, ChatBody, ChatReply)

    @app.get("/v1/models")
    async def list_models() -> Response:
        return json_response({"object": "list", "data": [*catalogue.cards.values()]})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        return json_response(catalogue.cards[catalogue.find(name).name])

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.get("/metrics")
    async def metrics() -> Response:
        content = prometheus_client.generate_latest(monitor.registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.get("/")
    async def playground() -> Response:
        page, policy = _playground()
        return Response(page, media_type="text/html", headers={"Content-Security-Policy": policy})

    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RefusalError(f"{request.method} {request.url.path:.200}: {error.detail}.", error.status_code)
    elif isinstance(error, ClientDisconnect):
        error = RefusalError("The body was cut short.")
    return error_response(refusal_of(error))


@functools.cache
def _playground() -> tuple[str, str]:
    """The page, and a policy under which it can run its own script and style, and reach nothing but this server."""
    page = importlib.resources.files(__package__).joinpath("playground.html").read_text(encoding="utf-8")
    own = (
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
        for tag, code in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL)
    )
    rules = ("default-src 'none'", *own, "connect-src 'self'", "img-src data:", "frame-ancestors 'none'")
    return page, "; ".join(rules)
