"""`penwright serve`."""

import importlib.util
import os
from typing import Annotated

from cyclopts import Parameter

from penwright.cli.arguments import LoadingArguments
from penwright.cli.help_text import SHOWING_DEFAULT_MODEL, reflowed
from penwright.cli.terminal import tell
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import MissingExtraError, OptionError
from penwright.serve.access import Access
from penwright.serve.limits import Limits


@reflowed
def serve(
    *,
    model: Annotated[list[str] | None, SHOWING_DEFAULT_MODEL] = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: Annotated[str | None, Parameter(env_var="PENWRIGHT_API_KEY", allow_leading_hyphen=True)] = None,
    allowed_host: list[str] | None = None,
    drain_seconds: int = 60,
    limits: Annotated[Limits, Parameter(name="*", group="Limits")] = Limits(),
    loading: LoadingArguments = LoadingArguments(),
) -> None:
    """Serve models over OpenAI's protocol, with a playground.

    Args:
        model: A name on the Hugging Face Hub, a folder or a run. ALIAS=NAME serves it under another name. May be
            repeated.
        host: The address to listen on. Any but the loopback needs a key.
        port: The port to listen on. 0 takes any that is free.
        api_key: The key that clients must send. Prefer the variable: other users of the machine can see an option.
        allowed_host: A name under which clients reach this machine. May be repeated.
        drain_seconds: How long requests get to finish after SIGTERM.
    """
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise MissingExtraError("The server", "serve")
    if not 0 <= drain_seconds <= 86_400:
        raise OptionError(f"--drain-seconds {drain_seconds} should be from 0 to 86400.")
    names = _by_alias(model or [DEFAULT_MODEL])
    access = Access(host, api_key or None, allowed_host or ())
    with access.listen(port) as listener:
        models = []
        for alias, name in names.items():
            models.append(loaded := loading.load(name))
            loaded.name = alias
            loaded.warm_up()
        from penwright.serve.app import create_app, run

        address, port, *_ = listener.getsockname()
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        ready = f"serving {', '.join(names)} at {url}/v1, with a playground at {url}/"
        run(create_app(models, access, limits, lambda: tell(ready)), listener, drain_seconds)


def _by_alias(given: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for item in given:
        is_plain = "=" not in item or os.path.isdir(item)  # noqa: PTH112 - any name may be given
        alias, name = (item, item) if is_plain else item.split("=", 1)
        if alias in names or not (alias and name):
            raise OptionError(f"--model {item} needs a name of its own, as in ALIAS=NAME.")
        names[alias] = name
    return names
