"""A real `penwright serve` process on a free port of the loopback."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families


class Server:
    def __init__(self, *arguments, key=None):
        self._log, self.key = tempfile.NamedTemporaryFile(), key  # noqa: SIM115 - it lasts as long as the process
        command = [sys.executable, "-m", "penwright", "serve", "--port", "0", "--device", "cpu", *map(str, arguments)]
        self.process = subprocess.Popen(command, stderr=self._log, env=os.environ | {"PENWRIGHT_API_KEY": key or ""})
        until(lambda: "playground at" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r":(\d+)/v1", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def send(self, path, body=None, headers=None):
        """Gives the open connection, before any reply is read."""
        usual = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, content, usual | (headers or {}))
        return connection

    def ask(self, path, body=None, headers=None):
        """Gives the response, with its `text`."""
        connection = self.send(path, body, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == f"penwright_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
