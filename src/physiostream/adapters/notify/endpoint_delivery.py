"""Decide when each thread of a webhook, mail or chat subscription takes its turn.

A thread waits in one of four queues: urgent or routine, and untried or failed. Each queue has its own share of
attempts, so those that hang in one delay no other. Only the failed queues back off. Pauses run on the loop's clock,
which a step of the wall clock does not move.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from physiostream.adapters import clock
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.notify import delivery, threads
from physiostream.adapters.notify.delivery import URGENT, Delivery, due_of, thread_of
from physiostream.adapters.notify.senders import Failure, Sender
from physiostream.adapters.notify.threads import Thread
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.events import Alert

LONGEST_RETRY_AFTER_S = 3600.0
"""A mistaken Retry-After must not silence a subscription for days. Urgent alerts wait `LONGEST_PAUSE_S` at most."""
_URGENT_SHARE = 4
"""An urgent queue may make this many times as many attempts at once as a routine one."""
_WITH_SLOW = 4
"""Slow attempts make room for untried routine alerts, until their queue has this many times its share."""
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


@dataclass(slots=True)
class _Queue:
    is_urgent: bool
    has_failed: bool
    waiting: dict[Thread, None] = field(default_factory=dict)
    started: dict[Thread, float] = field(default_factory=dict)
    """This holds when each of its running turns began."""
    not_before: float = 0.0
    """The endpoint asked for a pause until then."""

    def room(self, at_once: int, now: float) -> int:
        share = at_once * (_URGENT_SHARE if self.is_urgent else 1)
        if self.is_urgent and not self.has_failed:  # no number of hanging attempts may keep these waiting
            return share - sum(now - start < delivery.POLL_S for start in self.started.values())
        counted = sum(self.has_failed or now - start < threads.SLOW_S for start in self.started.values())
        return 0 if now < self.not_before else min(share - counted, share * _WITH_SLOW - len(self.started))


class EndpointDelivery(Delivery):
    """This delivery sends alerts to a webhook, or to mail or chat, and backs off while that fails."""

    def __init__(self, processor: Processor, name: str, subscription: Subscription, sender: Sender) -> None:
        super().__init__(processor, name, subscription)
        self._sender, self._has_changed = sender, asyncio.Event()
        self._threads: dict[tuple[str, str], Thread] = {}
        self._queues = {
            (urgent, failed): _Queue(urgent, failed) for urgent in (True, False) for failed in (False, True)
        }
        self._pause_s = self._retry_at = 0.0
        for subject, topic, due in self._outbox.topics(name):
            self._note((subject, topic), is_urgent=due == URGENT, is_new_urgent=due == URGENT)

    def post(self, alert: Alert, now: int) -> None:
        """Queue an alert, and wake the sending task."""
        super().post(alert, now)
        key = alert.subject, thread_of(alert)
        self._note(key, is_urgent=due_of(alert) == URGENT, is_new_urgent=alert.is_urgent_news)
        self._shorten_pause()

    async def run(self) -> None:
        """Start the turns that are due, until cancelled."""
        try:
            async with asyncio.TaskGroup() as turns:
                while True:
                    self._has_changed.clear()
                    for queue in self._queues.values():
                        for thread in self._take_due(queue):
                            turns.create_task(self._turn(queue, thread))
                    pause_s = self._retry_at - time.monotonic()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(pause_s if 0 < pause_s < delivery.POLL_S else delivery.POLL_S):
                            await self._has_changed.wait()
        finally:
            for thread in self._threads.values():
                thread.close()
            await self._sender.close()

    def _note(self, key: tuple[str, str], *, is_urgent: bool, is_new_urgent: bool) -> None:
        """Put a thread that has a new message in the right queue. One that is taking its turn will find it."""
        if (thread := self._threads.get(key)) is None:
            thread = self._threads[key] = Thread(self._processor, self.name, self.subscription, self._sender, key)
            self._queues[is_urgent, False].waiting[thread] = None
        if is_urgent and (queue := next((one for one in self._queues.values() if thread in one.waiting), None)):
            del queue.waiting[thread]
            self._queues[True, queue.has_failed and not is_new_urgent].waiting[thread] = None
        self._has_changed.set()

    def _take_due(self, queue: _Queue) -> list[Thread]:
        now, due = time.monotonic(), list[Thread]()
        is_paused = queue.has_failed and now < self._retry_at
        if queue.waiting and not is_paused and (queue.is_urgent or not self.subscription.is_quiet(clock.now())):
            for _ in range(min(queue.room(self._sender.at_once, now), len(queue.waiting))):
                due.append(thread := next(iter(queue.waiting)))
                del queue.waiting[thread]
                queue.started[thread] = now
        return due

    async def _turn(self, queue: _Queue, thread: Thread) -> None:
        """Give a thread its turn, and queue it again if it has messages left."""
        try:
            has_failed = await thread.take_turn(self._on_result)
            if has_failed and any(message.is_new_urgent for message in thread.messages()):
                has_failed = False
                await asyncio.sleep(delivery.POLL_S)
            if left := thread.messages():
                self._queues[any(message.due == URGENT for message in left), has_failed].waiting[thread] = None
            else:
                self._threads.pop(thread.key).close()
        except StoreError:  # its urgency is unknown, and its turn will still respect the quiet hours
            await asyncio.sleep(delivery.POLL_S)
            self._queues[True, False].waiting[thread] = None
        del queue.started[thread]
        self._has_changed.set()

    def _on_result(self, failure: Failure | None) -> None:
        """Double the pause after each round of failures, and obey a Retry-After."""
        if failure is None:
            self._shorten_pause()
            return
        if (now := time.monotonic()) >= self._retry_at:
            self._pause_s = min(2 * self._pause_s or delivery.POLL_S, delivery.LONGEST_PAUSE_S)
            self._retry_at = now + self._pause_s
        for queue in self._queues.values():
            if queue.has_failed or (failure.status in _BUSY and not queue.is_urgent):
                longest_s = delivery.LONGEST_PAUSE_S if queue.is_urgent else LONGEST_RETRY_AFTER_S
                queue.not_before = max(queue.not_before, now + min(failure.retry_after_s, longest_s))

    def _shorten_pause(self) -> None:
        self._pause_s, self._retry_at = 0.0, min(self._retry_at, time.monotonic() + delivery.POLL_S)
