"""Send one thread's alerts to an endpoint. A thread is one subject's rule on one source.

Messages leave in order, but a later one may go ahead of one that is refused, is slow or keeps failing. An overtaken
message is still retried, unless it is no urgent news and an urgent firing has replaced it. Before the newest message
goes ahead, a copy with a new id is queued behind it, which is the last word once the older ones are done with.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from physiostream.adapters import clock
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.live.acknowledgements import COPY_MARK
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.notify import delivery
from physiostream.adapters.notify.delivery import URGENT, decode
from physiostream.adapters.notify.senders import Failure, Sender, attempt
from physiostream.adapters.store.delivery_status import count_dropped
from physiostream.monitor.events import Alert
from physiostream.monitor.times import DAY

log = logging.getLogger(__name__)

SLOW_S = 3.0
"""An attempt that has had no answer for this long may be hanging, so nothing urgent waits for it any longer."""
REFUSALS, URGENT_REFUSALS = 3, 60
"""An alert is given up after this many refusals. An urgent one gets about an hour, as 400 can mean a wrong secret."""
FAILURES_BEFORE_URGENT = 4
"""An urgent alert lets an older message fail this often, so that a brief outage leaves the order as it is."""
PASS_EVERY = 10
"""At every tenth failure of a message the newest is tried, in case the endpoint fails on that one alone."""
DEAD_AFTER_MS, KEPT_WHEN_DEAD = DAY, 10_000
_AGAIN = 2 * COPY_MARK


class _Message(NamedTuple):
    number: int
    due: int
    attempts: int
    alert: Alert

    @property
    def is_copy(self) -> bool:
        return _AGAIN in self.alert.id

    @property
    def is_new_urgent(self) -> bool:
        return self.alert.is_urgent_news and not self.attempts and not self.is_copy


class Thread:
    """A thread decides which of its messages to try, and which to give up. `key` is their subject and topic."""

    def __init__(
        self, processor: Processor, name: str, subscription: Subscription, sender: Sender, key: tuple[str, str]
    ) -> None:
        self._processor, self._name, self._subscription, self._sender = processor, name, subscription, sender
        self.key = key
        self._sending: dict[str, asyncio.Task[Failure | None]] = {}
        """These attempts go on, by alert id, even when overtaken. Only their end says when the copy can follow."""
        self._refusals: Counter[str] = Counter()
        self._newest_accepted = 0
        self._is_up_to_date = False
        """The endpoint accepted the newest state, and can have received nothing since."""

    def messages(self) -> list[_Message]:
        """Return the messages that wait, oldest first."""
        found = self._processor.outbox.of_topic(self._name, *self.key)
        return [_Message(one.number, one.due, one.attempts, decode(one.body)) for one in found]

    def close(self) -> None:
        """End the attempts that still go on."""
        for sending in self._sending.values():
            sending.cancel()

    async def take_turn(self, on_result: Callable[[Failure | None], None]) -> bool:
        """Try messages until one is accepted, and report each result. Return whether the turn ended in a failure."""
        message = oldest = next(iter(self._due(0)), None)
        if message and message.is_copy and self._is_sending_other(message.alert):
            await asyncio.sleep(delivery.POLL_S)
            return True
        while message:
            if message is not oldest or self._is_sending_other(message.alert):
                await delivery.commit(self._processor, partial(self._copy_if_newest, message))
            failure = await self._attempt(message)
            on_result(failure)
            await delivery.commit(self._processor, partial(self._record, message, failure))
            if failure is None:
                return False
            message = self._goes_ahead(message, failure)
        return oldest is not None

    def _goes_ahead(self, failed: _Message, failure: Failure) -> _Message | None:
        """Return the later message to try after a failure, if there is reason to try one."""
        later = [one for one in self._due(failed.number) if not (one.is_copy and self._is_up_to_date)]
        if not later or failure.is_refusal:
            return next(iter(later), None)
        failures = failed.attempts + 1
        is_stuck = failure.is_timeout or failures >= FAILURES_BEFORE_URGENT or failure.retry_after_s > delivery.POLL_S
        if is_stuck and (new := [one for one in later if one.is_new_urgent]):
            return new[-1]
        if failure.retry_after_s:
            return None
        if is_stuck and (urgent := [one for one in later if one.alert.is_urgent_news]):
            return urgent[0]
        return later[-1] if failure.is_timeout or failures % PASS_EVERY == 0 else None

    def _due(self, after: int) -> list[_Message]:
        """Return what may be sent after a number. Quiet hours hold a routine end, and a copy counts only at the end."""
        messages = [one for one in self.messages() if one.number > after]
        if self._subscription.is_quiet(clock.now()):
            while messages and messages[-1].due != URGENT:
                messages.pop()
        return [one for one in messages if not one.is_copy or one is messages[-1]]

    def _is_sending_other(self, alert: Alert) -> bool:
        others = (sending for name, sending in self._sending.items() if name != alert.id)
        return not all(sending.done() for sending in others) or self._sender.is_stuck_before(alert)

    async def _attempt(self, message: _Message) -> Failure | None:
        """Send a message, or rejoin its attempt. Stop waiting for a slow one as soon as a new urgent alert waits."""
        alert = message.alert
        if alert.id not in self._sending:
            self._sending[alert.id] = asyncio.create_task(attempt(self._sender, self._subscription, alert))
        await asyncio.wait([sending := self._sending[alert.id]], timeout=SLOW_S)
        while not sending.done():
            if any(one.is_new_urgent for one in self._due(message.number)):
                return Failure(f"no answer in {SLOW_S:g} s", is_timeout=True)
            await asyncio.wait([sending], timeout=delivery.POLL_S)
        return self._sending.pop(alert.id).result()

    def _copy_if_newest(self, message: _Message, now: int) -> None:
        """Queue the copy, in place of any earlier one. This comes before the attempt, which a crash may cut short."""
        messages, alert = self.messages(), message.alert
        if messages and messages[-1].number == message.number:
            copy = replace(alert, id=f"{alert.id.partition(_AGAIN)[0]}{_AGAIN}{message.number}")
            if copy.state == "firing":
                copy = replace(copy, cause=None, reason="still_firing")
            self._processor.outbox.add(self._name, *self.key, msgspec.json.encode(copy), message.due)
            self._processor.outbox.delivered([one.number for one in messages if one.is_copy])

    def _record(self, message: _Message, failure: Failure | None, now: int) -> None:
        status = delivery.record(self._processor, self._name, failure, now)
        if failure is None:
            self._record_accepted(message)
            return
        self._processor.outbox.failed(message.number, failure.reason)
        self._is_up_to_date &= failure.status is not None
        is_urgent = message.alert.is_urgent_news
        if failure.is_refusal or (message.number < self._newest_accepted and not is_urgent):
            self._count_refusal(message, failure.reason, is_urgent and failure.status != HTTPStatus.CONFLICT)
        is_dead = now - (status.failing_since or now) >= DEAD_AFTER_MS
        if is_dead and (dropped := self._processor.outbox.trim(self._name, KEPT_WHEN_DEAD)):
            log.error("%s has failed for a day, so %d more of its alerts are given up", self._name, dropped)
            count_dropped(self._processor.store, self._name, dropped)

    def _record_accepted(self, message: _Message) -> None:
        messages, alert = self.messages(), message.alert
        older = [one for one in messages if one.number < message.number]
        self._processor.outbox.delivered([message.number, *(one.number for one in older if one.is_copy)])
        self._is_up_to_date = message.number >= self._newest_accepted and all(
            one.is_copy for one in messages if one.number > message.number
        )
        self._newest_accepted = max(self._newest_accepted, message.number)
        older = [one for one in older if not one.is_copy]
        if older and older[0].alert.is_urgent_news:  # it has just failed, and must not cause copies for ever
            self._count_refusal(older[0], "only later ones are accepted", is_kept_longer=True)
        if alert.is_urgent_news and alert.state == "firing":  # even for a moment, no all-clear may follow it
            self._give_up([one for one in older if not one.alert.is_urgent_news], "an urgent one has replaced it")

    def _count_refusal(self, message: _Message, reason: str, is_kept_longer: bool) -> None:
        self._refusals[message.alert.id] += 1
        if self._refusals[message.alert.id] >= (URGENT_REFUSALS if is_kept_longer else REFUSALS):
            self._give_up([message], reason)

    def _give_up(self, messages: list[_Message], reason: str) -> None:
        if messages:
            last = messages[-1].alert.id
            log.warning("gave up %d alerts for %s, the last with id %s: %s", len(messages), self._name, last, reason)
            self._processor.outbox.delivered([message.number for message in messages])
            count_dropped(self._processor.store, self._name, len(messages))
