"""Connect the web server's routes to the store and to the engine."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Generic, TypeVar

import anyio
from fastapi import Depends, Request

from physiostream.adapters.live.requests import Answer, AnyRequest
from physiostream.adapters.live.rpc import RpcClient, ask
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.schema import Database, StoreError

Value = TypeVar("Value")

_ANSWER_TIMEOUT_S = 30
_READS_AT_ONCE, _ASKS_AT_ONCE = 4, 8
_CACHE_FACTOR = 30
"""A cached value is kept for this many times as long as it took to compute, however many browsers ask."""


class Backend:
    """The backend runs queries on a pool of store connections, and sends requests for changes to the engine."""

    def __init__(self, opener: Callable[[], Database], started: int, rpc_socket: socket.socket | None) -> None:
        self._opener, self.started, self._rpc = opener, started, rpc_socket and RpcClient(rpc_socket)
        self._idle: list[Reader] = []
        self._reads, self._asks = anyio.CapacityLimiter(_READS_AT_ONCE), anyio.CapacityLimiter(_ASKS_AT_ONCE)

    async def read(self, query: Callable[[Reader], Value]) -> Value:
        """Run `query` on the store in a worker thread, and return its result."""
        return await anyio.to_thread.run_sync(self._run, query, limiter=self._reads)

    async def ask(self, request: AnyRequest) -> Answer:
        """Send a request to the engine, by RPC if possible and else through the store, and return its answer."""
        if self._rpc:
            return await self._rpc.ask(request, _ANSWER_TIMEOUT_S)

        def wait(reader: Reader) -> Answer:
            return ask(reader.database, [request], _ANSWER_TIMEOUT_S)[0]

        return await anyio.to_thread.run_sync(self._run, wait, limiter=self._asks)

    def _run(self, query: Callable[[Reader], Value]) -> Value:
        with self._reader() as reader:
            return query(reader)

    @contextmanager
    def _reader(self) -> Iterator[Reader]:
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = Reader(self._opener())
        is_usable = True
        try:
            yield reader
        except StoreError:
            is_usable = False
            reader.database.close()
            raise
        finally:
            if is_usable:
                self._idle.append(reader)


class CachedQuery(Generic[Value]):
    """This caches a query over the whole cohort, for a time in proportion to what it cost."""

    def __init__(self, query: Callable[[Reader], Value]) -> None:
        self._query, self._lock, self._stale_at = query, threading.Lock(), 0.0

    def __call__(self, reader: Reader) -> Value:
        """Return the cached value, and compute it again first if it has expired."""
        with self._lock:
            if time.monotonic() >= self._stale_at:
                started = time.monotonic()
                self._value = self._query(reader)
                self._stale_at = time.monotonic() + _CACHE_FACTOR * (time.monotonic() - started)
            return self._value


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


BackendDependency = Annotated[Backend, Depends(_backend)]
