"""The figures at /metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120)


class Monitor:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.responses = self._counter("responses", "HTTP responses.", "status")
        self.prompt_tokens = self._counter("prompt_tokens", "Tokens read for finished requests.")
        self.new_tokens = self._counter("new_tokens", "Tokens written for finished requests.")
        self.steps = self._counter("steps", "Steps of a batch.")
        self.abandoned = self._counter("abandoned", "Requests whose client left before the end.")
        self.faults = self._counter("faults", "Requests that failed through no mistake of their own.")
        self.running = self._gauge("running", "Searches or requests in a batch.")
        self.waiting = self._gauge("waiting", "Searches or requests that wait for room in a batch.")
        self.first_text = self._histogram("first_text_seconds", "From a request to its first text.")
        self.whole_text = self._histogram("request_seconds", "From a request to its last text.")

    def _counter(self, name: str, meaning: str, label: str = "model") -> Counter:
        return Counter(name, meaning, [label], "penwright", registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, ["model"], "penwright", registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(name, meaning, ["model"], "penwright", registry=self.registry, buckets=_SECONDS)
