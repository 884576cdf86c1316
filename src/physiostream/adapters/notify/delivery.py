"""Deliver each subscription's alerts from its own task and its own channel of the outbox, so none can delay another.

An outbox message's topic names its thread, which is one rule on one source. A subject's thread leaves in order, across
episodes too, so an old "resolved" can never follow a new "firing". An urgent message is due at 0, and takes the rest of
its thread along. Any other is due at `ROUTINE`, which comes whenever it is not the quiet hours.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from physiostream.adapters import clock
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.notify.senders import Sender, attempt, redacted
from physiostream.adapters.store.delivery_status import Status, save, status_of
from physiostream.adapters.store.outbox import MQTT, OutboxMessage
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.events import Alert
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import DAY

if TYPE_CHECKING:
    from physiostream.adapters.live.processor import Processor

log = logging.getLogger(__name__)

URGENT, ROUTINE = 0, 1
POLL_S, LONGEST_PAUSE_S = 1.0, 60.0
DEAD_AFTER_MS, KEPT_WHEN_DEAD = DAY, 10_000
_MOVED_AT_ONCE = _SKIPPED_AT_MOST = 500
_decode = msgspec.json.Decoder(Alert).decode


async def commit(processor: "Processor", write: Callable[[int], object]) -> None:
    """Run `write` in a transaction, retrying for as long as the store fails. The service logs why it does."""

    def work(now: int) -> Outcome:
        write(now)
        return Outcome()

    while True:
        with suppress(StoreError):
            processor.transact(work)
            return
        await asyncio.sleep(POLL_S)


def record(processor: "Processor", name: str, error: str | None, now: int) -> Status:
    """Save how the latest attempt went. Only a change is logged, so a dead endpoint cannot fill the log."""
    before = status_of(processor.store, name)
    if error and error != before.error:
        log.warning("delivery to %s fails, and is retried: %s", name, error)
    elif before.error and not error:
        log.info("delivery to %s works again", name)
    save(processor.store, name, status := before.after(error, now))
    return status


class Delivery:
    """A delivery queues one subscription's alerts in the outbox. Its subclasses send them."""

    def __init__(self, processor: "Processor", name: str, subscription: Subscription) -> None:
        self.name, self.subscription = name, subscription
        self._processor, self._outbox = processor, processor.outbox

    def post(self, alert: Alert, now: int) -> None:
        """Queue an alert in the open transaction. A reminder is skipped while its thread has undelivered messages."""
        thread = self.name, alert.subject, _thread(alert)
        if alert.cause == "repeat" and self._outbox.has(*thread):  # there is nothing to remind of yet
            return
        if alert.severity == "urgent":
            self._outbox.make_due(*thread)
        self._outbox.add(*thread, msgspec.json.encode(alert), URGENT if alert.severity == "urgent" else ROUTINE)

    async def run(self) -> None:
        """Send the queued alerts until the task is cancelled."""
        raise NotImplementedError

    def _due_messages(self, now: int) -> Iterator[OutboxMessage]:
        """Yield the messages that may be sent now, the urgent ones first."""
        yield from self._outbox.each_due(self.name, URGENT)
        if not self.subscription.is_quiet(now):
            yield from (message for message in self._outbox.each_due(self.name, ROUTINE) if message.due == ROUTINE)


class TopicDelivery(Delivery):
    """This delivery moves alerts to the broker's channel of the outbox, from which the engine publishes them."""

    def post(self, alert: Alert, now: int) -> None:
        """Queue an alert, and move whatever is due to the broker's channel in the same transaction."""
        super().post(alert, now)
        self._move(now)

    async def run(self) -> None:
        """Move deferred alerts as they fall due, until the task is cancelled."""
        while True:
            with suppress(StoreError):
                while any(self._due_messages(clock.now())):
                    await commit(self._processor, self._move)
                    await asyncio.sleep(0)
            await asyncio.sleep(POLL_S)

    def _move(self, now: int) -> None:
        messages = list(islice(self._due_messages(now), _MOVED_AT_ONCE))
        for message in messages:
            body = msgspec.json.encode(redacted(self.subscription, _decode(message.body)))
            self._outbox.add(MQTT, message.subject, str(self.subscription.topic), body)
        self._outbox.delivered([message.number for message in messages])


class EndpointDelivery(Delivery):
    """This delivery sends alerts to a webhook, or to mail or chat, and backs off while that fails."""

    def __init__(self, processor: "Processor", name: str, subscription: Subscription, sender: Sender) -> None:
        super().__init__(processor, name, subscription)
        self._sender, self._has_new_alert = sender, asyncio.Event()
        self._failed: set[tuple[str, str]] = set()
        """These threads have just failed. The others get their turn first, in case the fault is in the message."""
        self._failed_rounds = 0

    def post(self, alert: Alert, now: int) -> None:
        """Queue an alert, and wake the sending task."""
        super().post(alert, now)
        self._failed.discard((alert.subject, _thread(alert)))
        self._has_new_alert.set()

    async def run(self) -> None:
        """Send rounds of due alerts until cancelled. The pause doubles after each round that wholly fails."""
        try:
            while True:
                self._has_new_alert.clear()
                messages: list[OutboxMessage] = []
                with suppress(StoreError):
                    messages = self._next_round()
                if not messages:
                    await self._await_new_alert(POLL_S)
                elif not await self._deliver(messages):
                    await asyncio.sleep(POLL_S)  # even if new alerts keep coming
                    backoff_s = min(POLL_S * 2 ** min(self._failed_rounds - 1, 20), LONGEST_PAUSE_S)
                    await self._await_new_alert(backoff_s - POLL_S)
        finally:
            await self._sender.close()

    def _next_round(self) -> list[OutboxMessage]:
        if len(self._failed) < _SKIPPED_AT_MOST and (
            messages := list(islice(self._thread_heads(), self._sender.at_once))
        ):
            return messages
        self._failed.clear()
        return list(islice(self._thread_heads(), self._sender.at_once))

    def _thread_heads(self) -> Iterator[OutboxMessage]:
        """Yield the first due message of each thread that has not just failed."""
        skipped = set(self._failed)
        for message in self._due_messages(clock.now()):
            if (thread := (message.subject, message.topic)) not in skipped:
                skipped.add(thread)
                yield message

    async def _deliver(self, messages: list[OutboxMessage]) -> bool:
        """Send the messages together, commit the results, and return whether any got through."""
        errors = await asyncio.gather(
            *(attempt(self._sender, self.subscription, _decode(one.body)) for one in messages)
        )
        await commit(self._processor, partial(self._record, messages, errors))
        failed = {(message.subject, message.topic) for message, error in zip(messages, errors, strict=True) if error}
        self._failed, self._failed_rounds = (
            (self._failed | failed, self._failed_rounds + 1) if all(errors) else (failed, 0)
        )
        return not all(errors)

    def _record(self, messages: list[OutboxMessage], errors: list[str | None], now: int) -> None:
        for message, error in zip(messages, errors, strict=True):
            if error:
                self._outbox.failed(message.number, error)
            else:
                self._outbox.delivered([message.number])
        status = record(self._processor, self.name, errors[0] if all(errors) else None, now)
        is_dead = now - (status.failing_since or now) >= DEAD_AFTER_MS
        if is_dead and (dropped := self._outbox.trim(self.name, KEPT_WHEN_DEAD)):
            if not status.dropped:
                log.error("%s has failed for a day, so only its newest %d alerts are kept", self.name, KEPT_WHEN_DEAD)
            save(self._processor.store, self.name, replace(status, dropped=status.dropped + dropped))

    async def _await_new_alert(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_new_alert.wait()


def _thread(alert: Alert) -> str:
    return f"{alert.rule}/{alert.source}"
