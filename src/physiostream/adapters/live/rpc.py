"""Requests from the engine's own web server, over a socket pair. They take one commit, and no polling."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from contextlib import closing

import msgspec

from physiostream.adapters.live.commands import Answer, AnyRequest, how_many, unanswered

_SIZE_BYTES = 4
_decode_bodies = msgspec.msgpack.Decoder(list[bytes]).decode
_decode_answers = msgspec.msgpack.Decoder(list[Answer]).decode


async def answer_calls(line: socket.socket, answer: Callable[[list[bytes]], list[Answer]]) -> None:
    """The engine's end, until it is cancelled."""
    reader, writer = await asyncio.open_connection(sock=line)
    with closing(writer):
        while True:
            _send(writer, answer(_decode_bodies(await _receive(reader))))


class Caller:
    """The server's end. What is asked while one call is out goes in the next, and so shares a commit."""

    def __init__(self, line: socket.socket) -> None:
        self._line, self._has_news = line, asyncio.Event()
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
