"""As much of the Hub as its client needs for downloads, on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

NAME = "some/model"


class Hub(ThreadingHTTPServer):
    """Holds the one model `NAME`. With a `refusal`, which is a status and headers, it gives every request that."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.requests, self.refusal = {}, {}, [], None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, folder, branch="main"):
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = _hash(b"".join(files.values()))
        self.commits[commit], self.branches[branch] = files, commit
        return commit

    def answer(self, path):
        self.requests.append(path)
        if self.refusal:
            return *self.refusal, b""
        owner, name, action, revision, *rest = [*path.removeprefix("/api/models").split("/")[1:], "", ""]
        if f"{owner}/{name}" != NAME:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        commit, wanted = self.branches.get(revision or "main", revision), "/".join(filter(None, rest))
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files, headers = self.commits[commit], {"X-Repo-Commit": commit}
        if action == "resolve" and wanted in files:
            return 200, headers | {"ETag": _hash(files[wanted])}, files[wanted]
        if wanted:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        tree = [{"type": "file", "path": file, "size": len(data), "oid": _hash(data)} for file, data in files.items()]
        return 200, {}, json.dumps(tree if action == "tree" else {"id": NAME, "sha": commit}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(unquote(urlsplit(self.path).path))
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()
