"""HOST:PORT addresses, and the tokens that go to them."""

import ipaddress
from urllib.parse import urlsplit

DEFAULT_ADDRESS = "127.0.0.1:50051"


def split_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and not parts.path and not parts.username:
            return parts.hostname, parts.port
    except ValueError:
        pass
    shown = address.rpartition("@")[2]
    raise ValueError(f"{shown!r} is not an address of the form HOST:PORT, like 127.0.0.1:50051")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_token(token: str | None) -> None:
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise ValueError("the token must be printable ASCII, with no space or newline at its ends")
