"""Send samples so that none is lost, and subscribe to readings and alerts."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import msgspec

from physiostream.adapters.client.connection import Connection
from physiostream.adapters.client.decoding import (
    Reading,
    decode_alert,
    decode_reading,
    decode_recent,
    decode_recent_alerts,
)
from physiostream.adapters.client.live_changes import LiveChanges
from physiostream.adapters.client.sender import Sender
from physiostream.adapters.client.spool import Refusal, Spool
from physiostream.adapters.errors import UserError
from physiostream.monitor.events import Acknowledgement, Alert, Record, Reject
from physiostream.monitor.samples.sample import checked_subject

log = logging.getLogger(__name__)

ACK_TRIES, ACK_WAIT_S = 3, 2.0
"""An acknowledgement is soon given up, since the subscriber's next alert waits for it. The alert then repeats."""

T = TypeVar("T")


class Client:
    """A client sends samples to the engine, and receives its readings and alerts. Use it with `async with`.

    It connects in the background, and again whenever the connection ends. `spool` is a folder for what must survive a
    restart. `mqtt` takes the keys of the config's `[mqtt]` table, such as `prefix`, `username`, `password` and
    `ca_file`.
    """

    def __init__(
        self, broker: str = "mqtt://127.0.0.1", *, spool: str | os.PathLike[str] | None = None, **mqtt: Any
    ) -> None:
        from physiostream.adapters.config.mqtt import MqttSettings

        self._settings = MqttSettings(broker=broker, **mqtt)
        self._folder = None if spool is None else Path(spool).expanduser()

    async def __aenter__(self) -> Self:
        self._connection = Connection(self._settings)
        self._spool = Spool(self._folder)
        self._senders: dict[str, Sender] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._ended: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._start(self._stay_connected())
        for subject in self._spool.subjects():
            self._wake(subject)
        return self

    async def __aexit__(self, *_: object) -> None:
        """Disconnect. Samples that have no receipt yet stay in the spool, for the next run."""
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._spool.close()

    async def send(self, subject: str, *samples: Mapping[str, Any]) -> None:
        """Queue samples, and return once they are on disk.

        If any is plainly wrong, raise `RefusedError` and keep none.
        """
        if self._folder is None:
            raise UserError("a client that sends needs a folder for its samples: Client(broker, spool=FOLDER)")
        self._spool.add(checked_subject(subject), samples)
        self._wake(subject)
        await asyncio.sleep(0)  # a loop of sends must not starve the connection
        if self._ended.done():
            raise self._ended.result()

    async def flush(self) -> list[Refusal]:
        """Wait until every sample is stored or refused, however long that takes, and return `refusals()`."""
        for sender in list(self._senders.values()):
            await self._unless_ended(sender.idle.wait())
        return self.refusals()

    def refusals(self) -> list[Refusal]:
        """Remove the refused samples from the spool and return them, including those of earlier runs."""
        return self._spool.take_refusals()

    @property
    def pending(self) -> int:
        """Return how many samples have no receipt yet."""
        return self._spool.count()

    async def readings(self, subject: str | None = None, name: str | None = None) -> AsyncIterator[Reading]:
        """Yield the newest reading of each subject and name, and then each new one as it is published."""
        last: dict[tuple[str, str], Reading] = {}
        topic = self._settings.topics.event("reading", _level(subject), _level(name))
        async with aclosing(self._listen({topic: decode_reading})) as readings:
            async for reading in readings:
                if last.get((reading.subject, reading.name)) != reading:  # each connection repeats the retained ones
                    last[reading.subject, reading.name] = reading
                    yield reading

    async def alerts(self, subject: str | None = None) -> AsyncIterator[Alert]:
        """Yield each change of an alert once, starting with any that were missed.

        An alert counts as seen only when the next one is asked for.
        """
        whose, topics, live = _level(subject), self._settings.topics, LiveChanges()

        def from_history(payload: bytes) -> list[tuple[Alert, bool]]:
            outdated = live.outdated(history := decode_recent_alerts(payload))
            return [(alert, alert.id not in outdated) for alert in history]

        def from_live(payload: bytes) -> list[tuple[Alert, bool]]:
            live.add(alert := decode_alert(payload)[0])
            return [(alert, True)]

        decoders = {topics.event("recent", whose): from_history, topics.event("alert", whose, "+"): from_live}
        async with aclosing(self._listen(decoders)) as changes:
            async for alert, is_news in changes:
                if not self._spool.has_seen(whose, alert):
                    if is_news:
                        yield alert
                    self._spool.mark_seen(whose, alert)

    async def acknowledge(self, alert: Alert) -> bool:
        """Say that somebody has seen this change of an alert, and return whether the alert now needs no answer.

        It returns False if the alert has got worse since, or if the engine does not confirm within a few seconds.
        """
        topics, answer = self._settings.topics, asyncio.get_running_loop().create_future()

        def on_recent(payload: bytes) -> None:
            if not answer.done() and decode_recent(payload).shows_answered(alert):
                answer.set_result("")

        def on_reject(payload: bytes) -> None:
            if not answer.done() and (reject := msgspec.json.decode(payload, type=Reject)).where == alert.id:
                answer.set_result(reject.message)

        if alert.state != "firing":
            return True
        problem = "no answer; is the engine running, and may this account acknowledge?"
        handlers = {topics.event("reject", alert.subject): on_reject, topics.event("recent", alert.subject): on_recent}
        with self._connection.listening(handlers):
            for _ in range(ACK_TRIES):
                self._connection.publish(topics.ack(alert.subject), msgspec.json.encode(Acknowledgement(alert.id)))
                with suppress(TimeoutError):
                    async with asyncio.timeout(ACK_WAIT_S):
                        problem = await self._unless_ended(asyncio.shield(answer))
                    break
        if problem:
            log.warning("%s: %s is not acknowledged: %s", alert.subject, alert.rule, problem)
        return not problem

    async def _listen(self, decoders: Mapping[str, Callable[[bytes], list[T]]]) -> AsyncGenerator[T]:
        queue: asyncio.Queue[list[T]] = asyncio.Queue()

        def put(decode: Callable[[bytes], list[T]], payload: bytes) -> None:
            queue.put_nowait(decode(payload))

        with self._connection.listening({topic: partial(put, decode) for topic, decode in decoders.items()}):
            while True:
                for event in await self._unless_ended(queue.get()):
                    yield event

    async def _stay_connected(self) -> None:
        with self._connection.listening({self._settings.topics.status: self._on_status}):
            await self._connection.run()

    def _on_status(self, payload: bytes) -> None:
        """Resend when the engine is online. The status is retained, so this also runs after each reconnection."""
        if msgspec.json.decode(payload, type=Record).get("state") == "online":
            for sender in self._senders.values():
                sender.resend_now()

    def _wake(self, subject: str) -> None:
        if subject not in self._senders:
            self._senders[subject] = Sender(subject, self._settings.topics, self._spool, self._connection)
            self._start(self._senders[subject].run())
        self._senders[subject].wake()

    def _start(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(job))
        task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not self._ended.done():
            self._ended.set_result(error or UserError("the client is closed"))

    async def _unless_ended(self, awaitable: Awaitable[T]) -> T:
        """Await `awaitable`, but raise if the client's background work ends first, so that nobody waits for ever."""
        waiting: asyncio.Future[Any] = asyncio.ensure_future(awaitable)
        try:
            await asyncio.wait([waiting, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done():
                raise self._ended.result()
            return cast(T, waiting.result())
        finally:
            waiting.cancel()


def _level(name: str | None) -> str:
    return "+" if name is None else checked_subject(name)
