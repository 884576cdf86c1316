"""This module declares the config's `[http]` table."""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, SecretStr, StringConstraints

from physiostream.adapters.config.mqtt import ListenTls
from physiostream.adapters.errors import UserError
from physiostream.monitor.track import Options

TOKEN_VARIABLE = "PHYSIOSTREAM_HTTP_TOKEN"
TOKEN_ADVICE = f"set {TOKEN_VARIABLE}, or token under [http], to a long secret such as `openssl rand -hex 24` prints"
_SHORTEST_TOKEN = 16


def web_address(url: str) -> str:
    """Check that `url` is an HTTP or HTTPS address with no path, and return it without a trailing slash."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or set(url) & set("?#@"):
        raise ValueError("the dashboard's URL is an address with no path, such as https://study.example.org")
    return url.rstrip("/")


class HttpSettings(Options):
    """These settings say where the dashboard listens, and how it is protected."""

    model_config = ConfigDict(hide_input_in_errors=True)

    listen: str = "127.0.0.1:8080"
    token: SecretStr | None = None
    url: Annotated[str, AfterValidator(web_address)] | None = None
    """People reach the server at this address, such as a proxy's. Participants' links start with it."""
    hosts: tuple[Annotated[str, StringConstraints(to_lower=True)], ...] = ()
    """The server also answers to these host names."""
    tls: ListenTls | None = None

    def address(self) -> tuple[str, int]:
        """Return the host and port to listen on."""
        with suppress(ValueError):
            parts = urlsplit(f"//{self.listen}")
            if parts.hostname and parts.port is not None and parts.netloc == self.listen:
                return parts.hostname, parts.port
        raise UserError(f"the dashboard's address is HOST:PORT, such as 127.0.0.1:8080, or off; not {self.listen!r}")

    def names(self) -> set[str]:
        """Return the host names under which the config makes the server reachable."""
        return {self.address()[0], *self.hosts, urlsplit(self.url or "").hostname or "localhost"}

    def secret(self) -> str | None:
        """Return the token from the environment or else the config. It is required if other machines can connect."""
        token = (os.environ.get(TOKEN_VARIABLE) or (self.token.get_secret_value() if self.token else "")).strip()
        if token and (len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable())):
            raise UserError(f"the dashboard's token needs {_SHORTEST_TOKEN} or more ASCII characters; {TOKEN_ADVICE}")
        for name in () if token else sorted(self.names()):
            if not is_loopback(name):
                raise UserError(f"other machines can reach a dashboard on {name}, so it needs a token; {TOKEN_ADVICE}")
        return token or None

    def own_url(self, host: str, port: int) -> str:
        """Return the URL of the server when it is bound to this host and port."""
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def as_ip(host: str) -> IPv4Address | IPv6Address | None:
    """Return `host` as an IP address, or None if it is a name."""
    with suppress(ValueError):
        return ip_address(host)
    return None


def is_loopback(host: str) -> bool:
    """Return whether `host` can be reached only from this machine."""
    return ip.is_loopback if (ip := as_ip(host)) else host == "localhost"
