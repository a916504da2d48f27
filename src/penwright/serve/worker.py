"""The thread that runs a model, and the bridge from it to the event loop."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable

from penwright.serve.lanes import Lane, News
from penwright.serve.monitoring import Monitor
from penwright.serve.orders import Order
from penwright.serve.pieces import Piece

_LAST_STEP_SECONDS = 10


class Worker:
    """A model's orders are checked, run and spelt out in its own thread, so the event loop never waits for them."""

    def __init__(self, name: str, new_lane: Callable[[], Lane], monitor: Monitor) -> None:
        self._new_lane, self._lane = new_lane, new_lane()
        self._steps = monitor.steps.labels(name)
        monitor.running.labels(name).set_function(lambda: self._lane.running)
        monitor.waiting.labels(name).set_function(lambda: self._lane.waiting)
        self._loop = asyncio.get_running_loop()
        self._inbox = queue.SimpleQueue[Order | None]()
        self._outboxes: dict[Order, asyncio.Queue[Piece | Exception]] = {}
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    async def pieces(self, order: Order) -> AsyncGenerator[Piece]:
        """Until every choice has its result. To stop listening is to cancel the order."""
        outbox = self._outboxes[order] = asyncio.Queue()
        self._inbox.put(order)
        unfinished = set(range(order.choices))
        try:
            while unfinished:
                if isinstance(piece := await outbox.get(), Exception):
                    raise piece
                # An order whose batch failed starts again, and may repeat a choice.
                if piece.choice in unfinished:
                    unfinished -= {piece.choice} if piece.result else set()
                    yield piece
        finally:
            order.is_cancelled = True
            del self._outboxes[order]

    def stop(self) -> None:
        """Waits for the step that is under way, since exiting in the middle of one can crash the process."""
        self._inbox.put(None)
        self._thread.join(_LAST_STEP_SECONDS)

    def _work(self) -> None:
        while True:
            news: list[News] = []
            arrived = [] if self._lane.running or self._lane.waiting else [self._inbox.get()]
            for order in arrived + [self._inbox.get() for _ in range(self._inbox.qsize())]:
                if order is None:
                    return
                try:
                    self._lane.admit(order)
                except Exception as error:
                    self._send([(order, error)])
            try:
                if self._lane.running or self._lane.waiting:
                    news = self._lane.step()
                    self._steps.inc()
            except Exception as fault:
                # A lane that failed outside any search cannot be trusted, but nobody may be left waiting for it.
                self._lane, news = self._new_lane(), [(order, fault) for order in self._outboxes.copy()]
            self._send(news)

    def _send(self, news: list[News]) -> None:
        if news:
            self._loop.call_soon_threadsafe(self._deliver, news)

    def _deliver(self, news: list[News]) -> None:
        for order, item in news:
            if outbox := self._outboxes.get(order):
                outbox.put_nowait(item)
