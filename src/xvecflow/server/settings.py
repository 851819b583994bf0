"""A server's address, token and limits. They are checked before anything slow is imported."""

import os
import re
import socket
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from xvecflow.errors import InputError

REPLAY_WARNING = (
    "A score is no defence against replayed or synthetic speech: a recording or a clone of a "
    "voice can pass for that person. Do not use it alone to let anybody in."
)
TOKEN_VARIABLE = "XVECFLOW_TOKEN"

_TOKEN = re.compile(r"[!-~]{16,512}")
_MAKE_TOKEN = "python -c 'import secrets; print(secrets.token_urlsafe())'"


@dataclass(frozen=True)
class Limits:
    """What one server accepts."""

    megabytes: int = 100
    """The size of a request."""
    seconds: int = 600
    """The length of a request's recordings together."""
    queue: int = 32
    """The requests that are being received, are waiting or are being answered."""
    files: int = 100
    """The recordings in a request."""
    silence: float = 30
    """The seconds for which an upload may stall."""


def is_loopback(host: str) -> bool:
    """Names are not looked up, since whoever owns one can point it anywhere."""
    try:
        return ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(path: Path | None, host: str) -> str | None:
    """Return the token from this file or from the environment. Only loopback may go without."""
    from xvecflow.formats.text import read_text

    token = read_text(path) if path else os.environ.get(TOKEN_VARIABLE)
    if token is None:
        if is_loopback(host):
            return None
        raise InputError(
            f"--host {host}: other machines could reach this address, so it needs a token. Give "
            f"--token-file FILE, or set {TOKEN_VARIABLE}. To make one: {_MAKE_TOKEN}"
        )
    if not _TOKEN.fullmatch(token.strip()):
        raise InputError(
            f"{path or TOKEN_VARIABLE}: should hold only the token, which is 16 to 512 ASCII "
            f"characters without spaces. To make one: {_MAKE_TOKEN}"
        )
    return token.strip()


def listen(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"Cannot listen at {host}, port {port}: {cause}. Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
