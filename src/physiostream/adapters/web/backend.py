"""The server's way to the store and to the engine."""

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
_REST = 30
"""A remembered value stands for this many times the CPU time that it took, however many browsers ask."""


class Backend:
    def __init__(self, opener: Callable[[], Database], started: int, rpc_socket: socket.socket | None) -> None:
        self._opener, self.started, self._rpc = opener, started, rpc_socket and RpcClient(rpc_socket)
        self._idle: list[Reader] = []
        self._reads, self._asks = anyio.CapacityLimiter(_READS_AT_ONCE), anyio.CapacityLimiter(_ASKS_AT_ONCE)

    async def read(self, query: Callable[[Reader], Value]) -> Value:
        return await anyio.to_thread.run_sync(self._run, query, limiter=self._reads)

    async def ask(self, request: AnyRequest) -> Answer:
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
        is_sound = True
        try:
            yield reader
        except StoreError:
            is_sound = False
            reader.database.close()
            raise
        finally:
            if is_sound:
                self._idle.append(reader)


class Remembered(Generic[Value]):
    """A query over the whole cohort, run again only once it has rested."""

    def __init__(self, query: Callable[[Reader], Value]) -> None:
        self._query, self._lock, self._stale_at = query, threading.Lock(), 0.0

    def __call__(self, reader: Reader) -> Value:
        with self._lock:
            if time.monotonic() >= self._stale_at:
                started = time.monotonic()
                self._value = self._query(reader)
                self._stale_at = time.monotonic() + _REST * (time.monotonic() - started)
            return self._value


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


BackendDependency = Annotated[Backend, Depends(_backend)]
