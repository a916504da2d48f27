"""Servers in their own processes on the loopback, and a client that costs them as little of the machine as it can."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import harness


class Server:
    def __init__(self, *command, threads):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - it lasts as long as the process
        command = [*map(str, command), "--host", "127.0.0.1", "--port", str(self.port)]
        # A group of its own, since a server may run its model in a second process.
        streams = {"stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(command, env=harness.environment(threads), process_group=0, **streams)
        while self.process.poll() is None:
            with contextlib.suppress(OSError), self.request("/health") as response:
                if response.status == 200:
                    return
            time.sleep(0.2)
        raise SystemExit(f"{command} failed:\n{self.log}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    @contextlib.contextmanager
    def awake(self):
        """Afterwards it is stopped, so that a server that polls while idle takes nothing from another's turn."""
        os.killpg(self.process.pid, signal.SIGCONT)
        yield
        os.killpg(self.process.pid, signal.SIGSTOP)

    @contextlib.contextmanager
    def connected(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("POST" if body else "GET", path, content, {"Content-Type": "application/json"})
            yield connection

    @contextlib.contextmanager
    def request(self, path, body=None):
        with self.connected(path, body) as connection:
            yield connection.getresponse()

    def complete(self, **body):
        """Streams a completion, and gives its text and the number of its tokens."""
        with self.request("/v1/completions", body | {"stream": True, "stream_options": {"include_usage": True}}) as got:
            assert got.status == 200, got.read()
            chunks = [json.loads(line[5:]) for line in got if line.startswith(b"data: {")]
        text = "".join(choice["text"] for chunk in chunks for choice in chunk["choices"])
        return text, chunks[-1]["usage"]["completion_tokens"]

    def speed(self, prompts, **body):
        """Tokens per second, with a client for each prompt."""
        with self.awake(), ThreadPoolExecutor(len(prompts)) as clients:
            start = time.perf_counter()
            count = sum(clients.map(lambda prompt: self.complete(prompt=prompt, **body)[1], prompts))
            return count / (time.perf_counter() - start)

    @property
    def peak(self):
        return harness.memory("VmHWM", self.process.pid)


def penwright(*arguments, threads):
    return Server(sys.executable, "-m", "penwright", "serve", "--device", "cpu", *arguments, threads=threads)


def llama_cpp(options, model, storage, *arguments):
    with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
        convert = [options.peers, harness.HERE / "to_gguf.py", model, file.name, storage]
        subprocess.run(convert, check=True, env=harness.environment(options.threads))
        own = ("--model", file.name, "--threads", options.threads, "--no-cache-prompt", "--cache-ram", 0)
        return Server(options.llama_server, *own, *arguments, threads=options.threads)
