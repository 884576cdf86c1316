"""Accept the embedded broker's connections, without ever using up the process's open files.

asyncio's own server accepts without limit, and hides the connections that are in their TLS handshake.
"""

import asyncio
import socket
import ssl
import sys
import time
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable, Callable
from contextlib import suppress

from physiostream.adapters.mqtt.embedded.quiet_log import QuietLog

CHUNK_BYTES = 2**18
SIGN_IN_TIMEOUT_S = 60
"""Each step of signing in may take this long. When a cohort reconnects, each waits for the others' TLS handshakes."""
CROWDED_TIMEOUT_S, CROWDED_SILENCE_S = 10, 2
"""While every socket is taken it has only the first of these, or the second if it has not sent a byte."""
SPARE_SOCKETS = 64
"""These lie above the cap, so that a client can still be told that the broker is full, and a pager can return."""
BACKLOG = 4096
"""A whole cohort reconnects at once after a restart. Linux allows no more than this by default."""
_RETRY_S, _TLS_CLOSE_TIMEOUT_S = 0.05, 1

# asyncio gives each TLS connection a buffer of this size. At its 256 KiB, 2,000 idle devices would take 500 MiB.
SSLProtocol.max_size = 2**15

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Server:
    """A server runs `serve` for each connection. `cap` is how many clients may be signed in at once."""

    def __init__(self, serve: Serve, wanted_cap: int, reserved_files: int, quiet_log: QuietLog) -> None:
        self._serve, self._log = serve, quiet_log
        files = _raise_file_limit(wanted_cap + SPARE_SOCKETS + reserved_files)
        free = max(files - reserved_files, files // 2)
        self._spare = min(SPARE_SOCKETS, files // 8)
        self.cap = min(wanted_cap, free - self._spare)
        self._listeners: list[socket.socket] = []
        self._tls: ssl.SSLContext | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._not_signed_in: dict[asyncio.Task[None], float] = {}
        """By its task, this holds when each such connection must make way for others, if every socket is taken."""

    @property
    def is_listening(self) -> bool:
        """Return whether new connections are accepted."""
        return bool(self._listeners)

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        """Listen on every address of `host`, or raise `OSError`."""
        bound = await asyncio.get_running_loop().create_server(asyncio.Protocol, host, port, start_serving=False)
        self._listeners, self._tls = [one.dup() for one in bound.sockets], tls
        bound.close()
        for listener in self._listeners:
            listener.listen(BACKLOG)
            self._watch(listener)

    def admit(self, signed_in: int, *, takes_alerts: bool) -> bool:
        """Return whether the calling task's client may join the `signed_in` others."""
        if signed_in >= self.cap + (self._spare // 2 if takes_alerts else 0):
            return False
        if task := asyncio.current_task():
            self._not_signed_in.pop(task, None)
        return True

    def stop_listening(self) -> None:
        """Accept no more connections."""
        while self._listeners:
            asyncio.get_running_loop().remove_reader(listener := self._listeners.pop())
            listener.close()

    def hang_up(self) -> None:
        """Begin to close every connection."""
        for task in self._tasks:  # not at once, since a task that is cancelled before it starts would leak its socket
            asyncio.get_running_loop().call_soon(task.cancel)

    async def wait_closed(self) -> None:
        """Return once every connection has closed."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _watch(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        """Accept the waiting connections while there is room. The rest stay in the system's backlog for a moment."""
        try:
            while len(self._tasks) < self.cap + self._spare:
                client, _ = listener.accept()
                self._tasks.add(task := asyncio.create_task(self._run(client)))
                task.add_done_callback(self._forget)
            self._make_room()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            self._log.warning("cannot accept a connection: %s", error.strerror)
        loop = asyncio.get_running_loop()
        loop.remove_reader(listener)
        loop.call_later(_RETRY_S, self._watch, listener)

    def _make_room(self) -> None:
        now = time.monotonic()
        for task in [task for task, deadline in self._not_signed_in.items() if deadline <= now]:
            self._log.warning("every socket is taken, so connections that have not signed in are closed early")
            del self._not_signed_in[task]
            task.cancel()

    async def _await_first_byte(self, client: socket.socket) -> None:
        """Return once the client has sent something or gone. Until then it costs a socket, and no TLS state."""
        loop, task, has_sent = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
        assert task
        self._not_signed_in[task] = time.monotonic() + CROWDED_SILENCE_S
        loop.add_reader(client, has_sent.set)
        try:
            await has_sent.wait()
        finally:
            loop.remove_reader(client)
        self._not_signed_in[task] = time.monotonic() + CROWDED_TIMEOUT_S

    async def _run(self, client: socket.socket) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(CHUNK_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        with client, suppress(OSError):  # the client has gone, has failed its handshake, or has outstayed a timeout
            async with asyncio.timeout(SIGN_IN_TIMEOUT_S):
                await self._await_first_byte(client)
            transport, _ = await loop.connect_accepted_socket(
                lambda: protocol,
                client,
                ssl=self._tls,
                ssl_handshake_timeout=SIGN_IN_TIMEOUT_S if self._tls else None,
                ssl_shutdown_timeout=_TLS_CLOSE_TIMEOUT_S if self._tls else None,
            )
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            try:
                await self._serve(reader, writer)
            finally:
                if transport.get_write_buffer_size():
                    transport.abort()  # closing would wait for a client that may never read
                if not transport.is_closing():
                    transport.close()
                try:
                    await writer.wait_closed()  # until then, the socket still counts
                except asyncio.CancelledError:
                    transport.abort()
                    raise

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._not_signed_in.pop(task, None)


def _raise_file_limit(wanted: int) -> int:
    """Raise the soft limit on open files, often 1,024, towards `wanted`. Return how many of those may be open."""
    if sys.platform == "win32":  # it has no such limit
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(OSError, ValueError):  # some systems allow less than their hard limit says
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
