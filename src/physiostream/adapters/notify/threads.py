"""Send one thread's alerts to an endpoint in order, without letting one that cannot be delivered hold back the rest.

A thread is one subject's rule on one source. Each turn tries its oldest message, and goes on to later ones only if
there is reason to think that the fault lies in that message. When a later one is accepted, those before it are given
up, so an old "resolved" never follows a new "firing". While the endpoint accepts nothing, a failure loses nothing.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from physiostream.adapters import clock
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.notify import delivery
from physiostream.adapters.notify.delivery import URGENT, decode, needs_attention
from physiostream.adapters.notify.senders import Failure, Sender, attempt
from physiostream.adapters.store.delivery_status import count_dropped
from physiostream.adapters.store.outbox import OutboxMessage
from physiostream.monitor.times import DAY

log = logging.getLogger(__name__)

SLOW_S = 3.0
"""An attempt that has had no answer for this long may be hanging, so nothing urgent waits for it any longer."""
REFUSALS, URGENT_REFUSALS = 3, 60
"""An alert is given up after this many refusals. An urgent one gets about an hour, as 400 can mean a wrong secret."""
FAILURES_BEFORE_URGENT = 4
"""A new urgent alert lets the oldest message fail this often, so that a brief outage costs that message nothing."""
PASS_EVERY = 10
"""At every tenth failure of a message the next is tried, in case the endpoint fails on that one alone."""
DEAD_AFTER_MS, KEPT_WHEN_DEAD = DAY, 10_000


class Thread:
    """A thread sends its messages one at a time. `key` is their subject and topic in the outbox."""

    def __init__(
        self, processor: Processor, name: str, subscription: Subscription, sender: Sender, key: tuple[str, str]
    ) -> None:
        self._processor, self._name, self._subscription, self._sender = processor, name, subscription, sender
        self.key = key
        self.has_new_urgent = False
        """This says that its newest urgent alert is still owed an attempt."""
        self._has_timed_out = False
        self._refusals: Counter[int] = Counter()

    def messages(self) -> list[OutboxMessage]:
        """Return the messages that wait, oldest first."""
        return self._processor.outbox.of_topic(self._name, *self.key)

    async def take_turn(self, on_result: Callable[[Failure | None], None]) -> bool:
        """Try messages until one is accepted, and report each result. Return whether the turn ended in a failure."""
        is_hurried, self._has_timed_out = self._has_timed_out and len(self._due(0)) > 1, False
        may_pass, after, failures = False, 0, 0
        while later := self._due(after):
            urgent = _newest_urgent(later) if self.has_new_urgent else None
            message = later[0] if failures < 2 else urgent or later[-1]  # more failures would only cost time
            self.has_new_urgent = urgent not in (None, message)
            failure = await self._attempt(message, is_hurried=is_hurried and message is not later[-1])
            on_result(failure)
            await delivery.commit(self._processor, partial(self._record, message, failure))
            if failure is None:
                return False
            after = message.number
            if failure.is_refusal:
                continue
            failures, attempts = failures + (2 if failure.retry_after_s else 1), message.attempts + 1
            self._has_timed_out = failure.is_timeout and not is_hurried
            is_suspect = (is_hurried and failure.is_timeout) or attempts % PASS_EVERY == 0
            may_pass = (may_pass or is_suspect) and not failure.retry_after_s
            is_stuck = failure.is_timeout or failures > 1 or attempts >= FAILURES_BEFORE_URGENT
            if not (may_pass or (self.has_new_urgent and is_stuck)):
                return True
        self.has_new_urgent = False
        return bool(after)

    def _due(self, after: int) -> list[OutboxMessage]:
        """Return the messages numbered above `after`. In quiet hours, they end with the last urgent one."""
        messages = [message for message in self.messages() if message.number > after]
        if self._subscription.is_quiet(clock.now()):
            while messages and messages[-1].due != URGENT:
                messages.pop()
        return messages

    async def _attempt(self, message: OutboxMessage, *, is_hurried: bool) -> Failure | None:
        """Send one message. A slow attempt is abandoned if it is hurried, or as soon as an urgent alert waits."""
        sending = asyncio.create_task(attempt(self._sender, self._subscription, decode(message.body)))
        try:
            await asyncio.wait([sending], timeout=SLOW_S)
            while not sending.done():
                if is_hurried or self.has_new_urgent:
                    return Failure(f"no answer in {SLOW_S:g} s", is_timeout=True)
                await asyncio.wait([sending], timeout=delivery.POLL_S)
            return sending.result()
        finally:
            sending.cancel()

    def _record(self, message: OutboxMessage, failure: Failure | None, now: int) -> None:
        outbox = self._processor.outbox
        status = delivery.record(self._processor, self._name, failure, now)
        if failure is None:
            outbox.delivered([message.number])
            self._give_up([one for one in self.messages() if one.number < message.number], "a later one was accepted")
            return
        outbox.failed(message.number, failure.reason)
        if failure.is_refusal:
            self._refusals[message.number] += 1
            is_kept_longer = needs_attention(decode(message.body)) and failure.status != HTTPStatus.CONFLICT
            if self._refusals[message.number] >= (URGENT_REFUSALS if is_kept_longer else REFUSALS):
                self._give_up([message], failure.reason)
        is_dead = now - (status.failing_since or now) >= DEAD_AFTER_MS
        if is_dead and (dropped := outbox.trim(self._name, KEPT_WHEN_DEAD)):
            log.error("%s has failed for a day, so %d more of its alerts are given up", self._name, dropped)
            count_dropped(self._processor.store, self._name, dropped)

    def _give_up(self, messages: list[OutboxMessage], reason: str) -> None:
        if messages:
            last = decode(messages[-1].body).id
            log.warning("gave up %d alerts for %s, the last with id %s: %s", len(messages), self._name, last, reason)
            self._processor.outbox.delivered([message.number for message in messages])
            count_dropped(self._processor.store, self._name, len(messages))


def _newest_urgent(messages: list[OutboxMessage]) -> OutboxMessage | None:
    return next((one for one in reversed(messages) if one.due == URGENT and needs_attention(decode(one.body))), None)
