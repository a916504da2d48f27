"""Who may call the server."""

import ipaddress
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from penwright.errors import OptionError
from penwright.serve.limits import RefusalError

_OPEN_PATHS = ("/", "/health")
"""They tell nothing about the models or their use."""


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    api_key: str | None = None
    allowed_hosts: Sequence[str] = ()

    def listen(self, port: int) -> socket.socket:
        """Connections wait until the server is ready."""
        if not 0 <= port < 1 << 16:
            raise OptionError(f"--port {port} should be from 0 to 65535.")
        if self.api_key is not None and not (self.api_key.isascii() and self.api_key.split() == [self.api_key]):
            raise OptionError("The API key should be one word of ASCII characters.")
        try:
            family, *_, address = min(socket.getaddrinfo(self.host, port, type=socket.SOCK_STREAM))
            if not (self.api_key or ipaddress.ip_address(address[0]).is_loopback):
                raise OptionError(f"Other machines can reach {self.host}, so it needs a key. Set PENWRIGHT_API_KEY.")
            listener = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise OptionError(f"Cannot listen on {self.host}, port {port}: {error}.") from error
        # Connections inherit this. Without it, a small chunk waits for the last one's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def check(self, path: str, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "").lower()
        if not self._is_own(name := _without_port(host)):
            raise RefusalError(f"This server does not answer as {name!r:.80}. Start it with --allowed-host.", 403)
        # A browser names the page that a request comes from. Other clients send no origin.
        origin = headers.get("origin", f"://{host}").lower().partition("://")[2]
        if origin != host and _without_port(origin) not in map(str.lower, self.allowed_hosts):
            raise RefusalError("Pages of other sites may not call this server.", 403)
        if self.api_key and path not in _OPEN_PATHS:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key.strip().encode(), self.api_key.encode()):
                raise RefusalError("The API key is missing or wrong.", 401, code="invalid_api_key")

    def _is_own(self, name: str) -> bool:
        """Another site can point a name of its own at this machine, but it cannot be served from a bare address."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in map(str.lower, ("localhost", self.host, *self.allowed_hosts))
        return True


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
