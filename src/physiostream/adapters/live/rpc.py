"""Carry requests from other processes to the engine, and bring back its answers.

There are two routes. Any process can `ask`: it leaves rows in the store's request table and polls for the answers,
which the engine commits together with their effects. The engine's own web server uses `RpcClient` over a socket pair
instead, which takes one commit and no polling.
"""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import accumulate, islice

import msgspec

from physiostream.adapters.errors import UserError
from physiostream.adapters.live.requests import Answer, AnyRequest
from physiostream.adapters.store import request_table
from physiostream.adapters.store.schema import Database

ANSWER_TIMEOUT_S = 120
REQUESTS_AT_ONCE, _BYTES_AT_ONCE = 200, 2**16
_SIZE_BYTES = 4
_decode_bodies = msgspec.msgpack.Decoder(list[bytes]).decode
_decode_answers = msgspec.msgpack.Decoder(list[Answer]).decode


def ask(database: Database, requests: list[AnyRequest], timeout_s: float = ANSWER_TIMEOUT_S) -> list[Answer]:
    """Have the running engine carry out `requests`, in order. Those that it has not reached in time are withdrawn.

    A request that went to every partition of a cluster gets one answer, which sums their counts.
    """
    rows = [request_table.add(database, request.subject, msgspec.msgpack.encode(request)) for request in requests]
    database.commit()
    try:
        answers = [[_wait_for_answer(database, number, timeout_s) for number in numbers] for numbers in rows]
    finally:
        request_table.delete(database, [number for numbers in rows for number in numbers])
        database.commit()
    return [own[0].checked() if len(own) == 1 else Answer(sum(one.checked().count for one in own)) for own in answers]


def _wait_for_answer(database: Database, number: int, timeout_s: float) -> Answer:
    deadline, pause = time.monotonic() + timeout_s, 0.002
    while (answer := request_table.answer_to(database, number)) is None:
        if time.monotonic() > deadline:
            raise unanswered(timeout_s)
        time.sleep(pause := min(1.3 * pause, 0.05))
    return msgspec.msgpack.decode(answer, type=Answer)


def unanswered(timeout_s: float) -> UserError:
    """Return the error to raise when the engine has not answered in time."""
    return UserError(f"the engine did not answer within {timeout_s:.0f} s; see its log")


def batch_length(bodies: Iterable[bytes]) -> int:
    """Return how many of these requests fit in one commit that does not hold up the engine for long."""
    sizes = [0, *accumulate(map(len, islice(bodies, REQUESTS_AT_ONCE)))]
    return sum(before < _BYTES_AT_ONCE for before in sizes[:-1])


async def answer_calls(sock: socket.socket, answer: Callable[[list[bytes]], list[Answer]]) -> None:
    """Serve the engine's end of the socket pair until the task is cancelled."""
    reader, writer = await asyncio.open_connection(sock=sock)
    with closing(writer):
        while True:
            _send(writer, answer(_decode_bodies(await _receive(reader))))


class RpcClient:
    """This is the web server's end of the socket pair. Requests made during one call share the next call's commit."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._has_requests = sock, asyncio.Event()
        self._waiting: deque[tuple[bytes, asyncio.Future[Answer]]] = deque()
        self._calling: asyncio.Task[None] | None = None

    async def ask(self, request: AnyRequest, timeout_s: float) -> Answer:
        """Return the engine's answer to one request. A request that has not been sent in time is withdrawn."""
        self._calling = self._calling or asyncio.create_task(self._call_forever())
        answer: asyncio.Future[Answer] = asyncio.Future()
        self._waiting.append(entry := (msgspec.msgpack.encode(request), answer))
        self._has_requests.set()
        try:
            async with asyncio.timeout(timeout_s):
                return (await asyncio.shield(answer)).checked()
        except TimeoutError:
            if entry in self._waiting:
                self._waiting.remove(entry)
            raise unanswered(timeout_s) from None

    async def _call_forever(self) -> None:
        reader, writer = await asyncio.open_connection(sock=self._sock)
        while True:
            while not self._waiting:
                self._has_requests.clear()
                await self._has_requests.wait()
            call = [self._waiting.popleft() for _ in range(batch_length(body for body, _ in self._waiting))]
            _send(writer, [body for body, _ in call])
            for (_, future), answer in zip(call, _decode_answers(await _receive(reader)), strict=True):
                future.set_result(answer)


def _send(writer: asyncio.StreamWriter, message: object) -> None:
    data = msgspec.msgpack.encode(message)
    writer.write(len(data).to_bytes(_SIZE_BYTES) + data)


async def _receive(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(_SIZE_BYTES)))
