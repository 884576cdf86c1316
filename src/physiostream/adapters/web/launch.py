"""Open the dashboard's port, and start and stop the child process that serves it."""

import errno
import logging
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from physiostream.adapters import clock
from physiostream.adapters.config.http import HttpSettings, is_loopback
from physiostream.adapters.config.load import Config
from physiostream.adapters.errors import UserError
from physiostream.adapters.store.schema import Database
from physiostream.adapters.store.sqlite import open_sqlite_shared

log = logging.getLogger(__name__)

_PORTS_TO_TRY = 20


@contextmanager
def serving(config: Config, folder: Path, rpc_socket: socket.socket | None = None) -> Iterator[str | None]:
    """Serve the SQLite store in `folder`, as `serving_store` does."""
    with serving_store(config, partial(open_sqlite_shared, folder), rpc_socket) as url:
        yield url


@contextmanager
def serving_store(
    config: Config, opener: Callable[[], Database], rpc_socket: socket.socket | None = None
) -> Iterator[str | None]:
    """Run the web server for as long as the `with` block lasts. Yield its URL, or None if it is off.

    `opener` is pickled, and the child calls it for each connection that it needs. One thread at a time uses each.
    Without an `rpc_socket` to the engine, the server asks for changes through the store.
    """
    settings = config.http
    if settings.listen == "off":
        yield None
        return
    if os.name != "posix":
        raise UserError("the dashboard needs Linux or macOS; give --http off")
    host, token = settings.address()[0], settings.secret()
    if settings.tls:
        settings.tls.context()  # fail here, where the user sees it
    with _listen(settings) as listener:
        url = settings.own_url({"0.0.0.0": "localhost", "::": "localhost"}.get(host, host), listener.getsockname()[1])
        sockets = [one.fileno() for one in (listener, rpc_socket) if one]
        command = [sys.executable, "-P", "-m", f"{__package__}.process", *map(str, sockets)]
        # In a group of its own, Ctrl-C does not reach it. It lives as long as its standard input is open.
        child = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, pass_fds=sockets, process_group=0)
    with child:
        try:
            assert child.stdin
            pickle.dump(pickle.dumps((settings, opener, clock.now())), child.stdin)
            log.info("dashboard: %s%s", url, " (sign in with the token)" if token else "")
            if not (is_loopback(host) or settings.tls or (settings.url or "").startswith("https")):
                log.warning("the dashboard's token and data cross the network unencrypted; set tls under [http]")
            yield url
        finally:
            child.kill()


def _listen(settings: HttpSettings) -> socket.socket:
    """Open the port. An address that the user chose is used or refused, but the default moves on to a free port."""
    host, wanted = settings.address()
    ports = range(wanted, wanted + (1 if "listen" in settings.model_fields_set else _PORTS_TO_TRY))
    problem = "another program is using that port"
    for port in ports:
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
            problem = error.strerror or str(error)
            break
        if port != wanted:
            log.warning("port %d is in use, so the dashboard takes %d", wanted, port)
        return listener
    raise UserError(f"cannot serve the dashboard on {settings.listen}: {problem}; give another --http, or --http off")
