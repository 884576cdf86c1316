"""The real processor, service, publisher and notifier, among stand-ins for the clock, the broker and the webhooks.

Nothing here opens a connection or waits, so hours pass in milliseconds and every run is the same.
"""

import asyncio
import json
import selectors
import time
import tomllib
from collections import defaultdict
from contextlib import ExitStack

import httpx
import msgspec
import pytest

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.service import Service
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.notify import Notifier
from physiostream.adapters.store.schema import StoreError
from physiostream.adapters.store.store import Store

WEBHOOK_FAULTS = ("refuses connections", "answers 503", "answers 429", "hangs", "loses its answer")


class Timer(selectors.SelectSelector):
    """Where an event loop would sleep, this selector moves its time on: by at least `stride`, and up to `end`."""

    seconds = stride = end = 0.0

    def select(self, timeout=None):
        if timeout:
            self.seconds = min(self.seconds + max(timeout, self.stride), self.end)
        return []


class Broker:
    """This transport keeps input until it is acknowledged, and loses the output that is on its way at a hang-up."""

    def __init__(self, loop):
        self.heard = defaultdict(list)
        """Subscribers were given these events, by topic."""
        self.is_up = True
        self.is_over_quota = False
        """While this is true, it discards what the engine publishes, as hosted brokers do."""
        self._loop, self._listener, self._waiting, self._on_its_way = loop, None, [], []

    @property
    def can_publish(self):
        return self.is_up and self._listener is not None

    async def start(self, listener):
        self._listener = listener
        self.set_up(self.is_up)

    async def stop(self):
        self._carry()
        self.hang_up()

    def acknowledge(self, messages):
        if self.can_publish:
            done = set(map(id, messages))
            self._waiting = [message for message in self._waiting if id(message) not in done]

    def publish(self, topic, payload, *, retain=False, on_sent=None):
        assert b"internal_error" not in payload
        if self.can_publish and not self.is_over_quota:
            if not self._on_its_way:
                self._loop.call_later(0.01, self._carry)
            self._on_its_way.append((topic, payload, on_sent))

    def pause(self):
        assert not self.can_publish, "the store failed without a crash"

    def resume(self):
        pass

    def send(self, *messages):
        """Take `(subject, body, on_arrival)` messages from devices. The engine gets all that wait as one batch."""
        for subject, body, on_arrival in messages:
            self._waiting.append(Incoming(f"physio/in/{subject}", json.dumps(body).encode(), token=on_arrival))
        if self.can_publish and self._waiting:
            for message in self._waiting:
                if message.token:
                    message.token()
                    message.token = None
            self._listener.on_messages(list(self._waiting))

    def set_up(self, is_up):
        """Go down or come back. Either way, the engine's connection ends."""
        self.is_up = is_up
        self._on_its_way.clear()
        if self.can_publish:
            self._listener.on_connect()
            self.send()

    def hang_up(self):
        self._listener = None
        self._on_its_way.clear()

    def _carry(self):
        arrived, self._on_its_way = self._on_its_way, []
        for topic, payload, on_sent in arrived:
            if payload and topic.startswith(("physio/alerts/", "physio/notify/")):
                self.heard[topic].append(json.loads(payload))
            if on_sent:
                on_sent()


class Webhooks:
    """These servers answer in place of the network. Each is known by its URL's path."""

    def __init__(self):
        self.heard, self.faults = defaultdict(list), {}

    async def answer(self, request):
        name = request.url.path.strip("/")
        match fault := self.faults.get(name):
            case "refuses connections":
                raise httpx.ConnectError("refused")
            case "answers 503":
                return httpx.Response(503)
            case "answers 429":
                return httpx.Response(429, headers={"retry-after": "30"})
            case "hangs":
                await asyncio.Event().wait()
        self.heard[name].append(json.loads(request.content))
        if fault == "loses its answer":
            raise httpx.ReadError("reset")
        return httpx.Response(204)


class Site:
    """A site is one engine with all that surrounds it. `open_database` gives a context manager for each start."""

    def __init__(self, config, open_database, start_ms):
        self.clock_error = 0
        """The engine's clock is ahead of the true time by this many milliseconds."""
        self.service = None
        self._config, self._open_database = Config.model_validate(tomllib.loads(config)), open_database
        self._start_ms, self._timer = start_ms, Timer()
        self._loop = asyncio.SelectorEventLoop(self._timer)
        self._loop.time = lambda: self._timer.seconds
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self._errors, self._crash_at = [], None
        self.broker, self.webhooks = Broker(self._loop), Webhooks()
        client, network = httpx.AsyncClient, {"transport": httpx.MockTransport(self.webhooks.answer)}
        self._patches = pytest.MonkeyPatch()
        self._patches.setattr(httpx, "AsyncClient", lambda **options: client(**options | network))
        self._patches.setattr(clock, "now", lambda: self.now + self.clock_error)
        self._patches.setattr(time, "monotonic", self._loop.time)

    @property
    def now(self):
        """This is the true time."""
        return self._start_ms + round(self._timer.seconds * 1000)

    def start(self):
        self._process, self._crash_at = ExitStack(), None
        database = self._process.enter_context(self._open_database())
        processor = Processor(self._config, Store(database))
        self._let_crash(database)
        self.service = Service(processor, self.broker)
        self._tasks = [self._loop.create_task(part.run()) for part in (self.service, Notifier(processor))]
        self.wait(0)

    def stop(self, *, crash=False):
        """Stop the engine. From the moment of a crash, it commits nothing and nobody hears from it."""
        if crash:
            self._die()
        for task in self._tasks:
            task.cancel()
        self._loop.run_until_complete(asyncio.wait(self._tasks))
        self._process.close()
        self.service = None
        for task in self._tasks:
            assert task.cancelled() or task.result() is None

    def crash_at(self, moment):
        """Have the engine die "before" or "after" its next commit. `stop` must follow before any time passes."""
        self._crash_at = moment

    def wait(self, ms, turns=4):
        """Let time pass. The engine's timers get about this many turns, however short their periods are."""
        self._timer.stride, self._timer.end = ms / 1000 / turns, self._timer.seconds + ms / 1000
        self._loop.call_at(self._timer.end, self._loop.stop)
        self._loop.run_forever()
        assert not self._errors
        for task in self._tasks:
            assert not (self.service and task.done() and task.result())

    def ask(self, request):
        return self.service.answer([msgspec.msgpack.encode(request)])[0].checked()

    def close(self):
        try:
            if self.service:
                self.stop()
        finally:
            self._loop.close()
            self._patches.undo()

    def _die(self):
        self._crash_at = "before"
        self.broker.hang_up()

    def _let_crash(self, database):
        commit = database.commit

        def commit_unless_dead():
            if self._crash_at == "before":
                self._die()
                raise StoreError("the process is dead")
            commit()
            if self._crash_at == "after":
                self._die()

        database.commit = commit_unless_dead
