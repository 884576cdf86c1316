"""Requests from the engine's own web server, over a socket pair. They take one commit, and no polling."""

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
    """Have the running engine carry out `requests`, in order. Those that it has not reached in time are withdrawn."""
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
    return UserError(f"the engine did not answer within {timeout_s:.0f} s; see its log")


def how_many(bodies: Iterable[bytes]) -> int:
    """Of these requests, for one commit that does not hold up the engine for long."""
    sizes = [0, *accumulate(map(len, islice(bodies, REQUESTS_AT_ONCE)))]
    return sum(before < _BYTES_AT_ONCE for before in sizes[:-1])


async def answer_calls(sock: socket.socket, answer: Callable[[list[bytes]], list[Answer]]) -> None:
    """The engine's end, until it is cancelled."""
    reader, writer = await asyncio.open_connection(sock=sock)
    with closing(writer):
        while True:
            _send(writer, answer(_decode_bodies(await _receive(reader))))


class RpcClient:
    """The server's end. What is asked while one call is out goes in the next, and so shares a commit."""

    def __init__(self, sock: socket.socket) -> None:
        self._line, self._has_news = sock, asyncio.Event()
        self._waiting: deque[tuple[bytes, asyncio.Future[Answer]]] = deque()
        self._calling: asyncio.Task[None] | None = None

    async def ask(self, request: AnyRequest, timeout_s: float) -> Answer:
        """One that has not left in time is withdrawn."""
        self._calling = self._calling or asyncio.create_task(self._call_forever())
        answer: asyncio.Future[Answer] = asyncio.Future()
        self._waiting.append(entry := (msgspec.msgpack.encode(request), answer))
        self._has_news.set()
        try:
            async with asyncio.timeout(timeout_s):
                return (await asyncio.shield(answer)).checked()
        except TimeoutError:
            if entry in self._waiting:
                self._waiting.remove(entry)
            raise unanswered(timeout_s) from None

    async def _call_forever(self) -> None:
        reader, writer = await asyncio.open_connection(sock=self._line)
        while True:
            while not self._waiting:
                self._has_news.clear()
                await self._has_news.wait()
            call = [self._waiting.popleft() for _ in range(how_many(body for body, _ in self._waiting))]
            _send(writer, [body for body, _ in call])
            for (_, future), answer in zip(call, _decode_answers(await _receive(reader)), strict=True):
                future.set_result(answer)


def _send(writer: asyncio.StreamWriter, message: object) -> None:
    data = msgspec.msgpack.encode(message)
    writer.write(len(data).to_bytes(_SIZE_BYTES) + data)


async def _receive(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(_SIZE_BYTES)))
