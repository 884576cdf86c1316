"""Queue each subscription's alerts in its own channel of the outbox, so that none can delay another.

An outbox message's topic names its thread, which is one rule on one source. A subject's thread leaves in order, across
episodes too, so its last message is the present state. An urgent message is due at 0, and takes the earlier ones of its
thread along. Any other is due at `ROUTINE`, which comes whenever it is not the quiet hours.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from physiostream.adapters import clock
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.notify.senders import Failure, redacted
from physiostream.adapters.store.delivery_status import Status, save, status_of
from physiostream.adapters.store.outbox import MQTT, OutboxMessage
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.events import Alert
from physiostream.monitor.outcome import Outcome

if TYPE_CHECKING:
    from physiostream.adapters.live.processor import Processor

log = logging.getLogger(__name__)

URGENT, ROUTINE = 0, 1
POLL_S, LONGEST_PAUSE_S = 1.0, 60.0
_MOVED_AT_ONCE = 500
decode = msgspec.json.Decoder(Alert).decode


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


def record(processor: "Processor", name: str, failure: Failure | None, now: int) -> Status:
    """Save how the latest attempt went. Only a change is logged, so a dead endpoint cannot fill the log."""
    before, error = status_of(processor.store, name), failure.reason if failure else None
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

    def wants(self, alert: Alert) -> bool:
        """Return whether an alert passes the subscription's filters."""
        enrolment = self._processor.engine.roster.get(alert.subject)
        return self.subscription.wants(alert, enrolment.group if enrolment else None)

    def route(self, alert: Alert, now: int) -> None:
        """Queue an alert if the subscription wants it."""
        if self.wants(alert):
            self.post(alert, now)

    def post(self, alert: Alert, now: int) -> None:
        """Queue an alert in the open transaction. Repeats do not pile up behind messages that still wait."""
        thread, due = (self.name, alert.subject, thread_of(alert)), due_of(alert)
        waiting = self._outbox.of_topic(*thread) if alert.cause == "repeat" else []
        if waiting and (due == ROUTINE or (waiting[-1].due == URGENT and decode(waiting[-1].body).cause == "repeat")):
            return
        if due == URGENT and self.subscription.topic:
            self._outbox.make_due(*thread)
        self._outbox.add(*thread, msgspec.json.encode(alert), due)

    async def run(self) -> None:
        """Send the queued alerts until the task is cancelled."""
        raise NotImplementedError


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

    def _due_messages(self, now: int) -> Iterator[OutboxMessage]:
        """Yield the messages that may be sent now, the urgent ones first."""
        yield from self._outbox.each_due(self.name, URGENT)
        if not self.subscription.is_quiet(now):
            yield from (message for message in self._outbox.each_due(self.name, ROUTINE) if message.due == ROUTINE)

    def _move(self, now: int) -> None:
        messages = list(islice(self._due_messages(now), _MOVED_AT_ONCE))
        for message in messages:
            body = msgspec.json.encode(redacted(self.subscription, decode(message.body)))
            self._outbox.add(MQTT, message.subject, str(self.subscription.topic), body)
        self._outbox.delivered([message.number for message in messages])


def thread_of(alert: Alert) -> str:
    """Return the name of an alert's thread among those of its subject."""
    return f"{alert.rule}/{alert.source}"


def due_of(alert: Alert) -> int:
    """Return when an alert is due. What follows urgent news is as urgent, or that news would be the last word."""
    follows_urgent_news = (alert.severity, alert.state) == ("urgent", "resolved") or alert.why == "still_firing"
    return URGENT if alert.is_urgent_news or follows_urgent_news else ROUTINE
