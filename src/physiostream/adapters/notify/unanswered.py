"""Pass an alert on to a subscription only once it has gone unanswered for long enough, and then the rest of it.

A note for each open alert holds when its wait began, and whether it has been passed on. So a restart loses nothing, and
the time for which the engine was down counts.
"""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from physiostream.adapters import clock
from physiostream.adapters.live.acknowledgements import COPY_MARK
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.notify import delivery
from physiostream.adapters.notify.delivery import Delivery, thread_of
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.alerts.lifecycle import Phase
from physiostream.monitor.alerts.manager import OpenAlert
from physiostream.monitor.events import Alert
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import SECOND

_AFTER_AN_ANSWER = ("reminder", "snooze_ended")
"""An unanswered alert can be "worse" too, so that starts a new wait only if the answer has ended the old one."""
_STEP_MS = SECOND
"""The wall clock has stepped back if it falls this far behind the steady one between two looks."""


class Wait(Struct, frozen=True):
    """A wait says since when an episode has been unanswered, and whether one subscription has been sent it."""

    episode: str
    since: int
    is_sent: bool = False


WAITS = NoteKind("unanswered", Wait)


class Unanswered:
    """This filter stands before the delivery of a subscription that sets `unanswered`."""

    def __init__(self, processor: Processor, target: Delivery) -> None:
        self._processor, self._target = processor, target
        self._clock_offset = _clock_offset(clock.now())

    def route(self, alert: Alert, now: int) -> None:
        """Pass on a change of an episode that was sent already, or else start its wait."""
        store, key = self._processor.store, self._key(alert)
        wait = WAITS.get(store, alert.subject, key)
        if alert.why == "still_firing":  # it follows a past episode, which this subscription is not sent
            return
        if wait and wait.episode != alert.episode:
            wait = None
        if wait and (wait.is_sent or alert.state == "resolved"):
            if wait.is_sent:
                self._target.post(alert, now)
            if alert.state == "resolved":
                WAITS.put(store, alert.subject, key, None)
        elif alert.state == "firing" and self._target.wants(alert) and (not wait or alert.why in _AFTER_AN_ANSWER):
            WAITS.put(store, alert.subject, key, Wait(alert.episode, now))

    async def run(self) -> None:
        """Pass on the alerts whose waits are over, until the task is cancelled."""
        while True:
            with suppress(StoreError):  # the service logs why
                self._processor.transact(self._sweep)
                self._clock_offset = _clock_offset(clock.now())
            await asyncio.sleep(delivery.POLL_S)

    def _sweep(self, now: int) -> Outcome:
        """Bring the waits into line with the open alerts."""
        step_ms = self._clock_offset - _clock_offset(now)
        store, prefix = self._processor.store, f"{self._target.name}/"
        waits = {(subject, key): wait for subject, key, wait in WAITS.all(store) if key.startswith(prefix)}
        for found in self._processor.engine.alerts.all_open():
            place = found.alert.subject, self._key(found.alert)
            before = waits.pop(place, None)
            if (after := self._advance(found, before, step_ms if step_ms >= _STEP_MS else 0, now)) != before:
                WAITS.put(store, *place, after)
        for place in waits:
            WAITS.put(store, *place, None)
        return Outcome()

    def _advance(self, found: OpenAlert, wait: Wait | None, step_ms: int, now: int) -> Wait | None:
        """Return an open alert's wait as it now stands, and send the alert if that is over."""
        alert = found.alert
        if not wait or wait.episode != alert.episode:
            wait, step_ms = Wait(alert.episode, now), 0
        if wait.is_sent:
            return wait
        if found.phase is not Phase.FIRING or not self._target.wants(alert):
            return None
        wait = replace(wait, since=min(wait.since - step_ms, now))
        if now - wait.since < (self._target.subscription.unanswered or 0):
            return wait
        self._target.post(
            replace(alert, id=f"{alert.id}{COPY_MARK}{self._target.name}", cause=None, reason="unanswered"), now
        )
        return replace(wait, is_sent=True)

    def _key(self, alert: Alert) -> str:
        return f"{self._target.name}/{thread_of(alert)}"


def _clock_offset(now: int) -> int:
    return now - round(time.monotonic() * SECOND)


def forget_ended(processor: Processor) -> None:
    """Delete the waits of episodes that are over, which a subscription leaves behind when it is removed."""
    episodes = {(found.alert.subject, found.alert.episode) for found in processor.engine.alerts.all_open()}
    for subject, key, wait in list(WAITS.all(processor.store)):
        if (subject, wait.episode) not in episodes:
            WAITS.put(processor.store, subject, key, None)
