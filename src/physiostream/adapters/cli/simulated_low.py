"""Give one person a simulated urgent low on a live engine, and see that it fires.

The person may be real, so the low must never end an alert of their own. A normal value is therefore sent only to end
an episode that the simulated low began. In any other case the low is retracted, and the person's own values decide.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime

import aiomqtt
import msgspec

from physiostream.adapters import clock
from physiostream.adapters.client.decoding import Recent
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.client import connected
from physiostream.adapters.mqtt.subscriber import subscribe
from physiostream.monitor.alerts.manager import MARKEDLY_WORSE
from physiostream.monitor.events import Alert, Record
from physiostream.monitor.times import from_datetime, to_datetime
from physiostream.monitor.topics import Topics

log = logging.getLogger(__name__)

DEVICE, RULE = "simulated", "glucose_low"
LOW, LOWEST, NORMAL = 45, 20, 100
"""In mg/dL. The low goes further down, as far as the second, to be news for an urgent alert that is already open."""
RETAINED_S, REBUILD_S, ALERT_S = 0.5, 3, 10
"""The waits for a retained message, for a retraction's rebuild, which starts after a second, and for an alert."""


async def simulate_low(settings: MqttSettings, subject: str, recover_after_s: float | None) -> bool:
    """Send the low, end it after a while unless that is None, and return whether an urgent alert fired."""
    async with connected(settings) as client:
        events = await subscribe(client, settings.topics, ("recent", "reject"), [subject])
        low = _SimulatedLow(client, settings.topics, subject)
        listening = asyncio.create_task(low.listen(events))
        try:
            await low.retract_earlier()
            try:
                has_fired = await low.begin()
                if has_fired and recover_after_s is not None:
                    log.info("it ends in %g s", recover_after_s)
                    await asyncio.sleep(recover_after_s)
                return has_fired
            finally:  # also after Ctrl-C
                if recover_after_s is not None:
                    await low.end()
        finally:
            listening.cancel()


class _SimulatedLow:
    """This sends the samples of one low, and follows the subject's alert through its `recent` messages."""

    def __init__(self, client: aiomqtt.Client, topics: Topics, subject: str) -> None:
        self._client, self._topic, self._subject = client, topics.samples(subject), subject
        self._recent, self._refusal = Recent(subject, [], []), ""
        self._heard = asyncio.Event()
        self._began = 0

    async def listen(self, events: AsyncIterator[Record]) -> None:
        """Keep the newest `recent` message, and the reason why a sample of ours was refused."""
        with suppress(aiomqtt.MqttError):  # the next publish reports it
            async for event in events:
                if event.get("type") == "recent":
                    self._recent = msgspec.convert(event, Recent)
                elif event.get("device") == DEVICE:
                    self._refusal = str(event.get("message"))
                self._heard.set()

    async def retract_earlier(self) -> None:
        """Retract any simulated low behind the open alert, so that the next is a new episode. Real samples stay."""
        await self._until(lambda: self._recent.changes, RETAINED_S)
        if alert := self._open():
            own = (one for one in self._recent.changes if one.episode == alert.episode)
            await self._retract({alert.since, *(one.time for one in own if one.why in (None, "worse"))})

    async def begin(self) -> bool:
        """Send the low, and return whether an urgent alert is firing for it."""
        value, known = LOW, {one.id for one in self._recent.changes}
        if (alert := self._open()) and alert.severity == "urgent" and alert.value:
            value = max(LOWEST, min(LOW, int(alert.value * (1 - MARKEDLY_WORSE)) - 1))

        def fired() -> Alert | None:
            found = self._open()
            return found if found and found.severity == "urgent" and found.id not in known else None

        self._began = clock.now()
        await self._send(self._began, value=value, unit="mg/dL")
        log.info("%s: sent a glucose of %d mg/dL from the device %r", self._subject, value, DEVICE)
        await self._until(lambda: fired() or self._refusal, ALERT_S)
        if self._refusal:
            self._began = 0
            raise UserError(f"the engine refused the low: {self._refusal}")
        if new := fired():
            log.info("%s: %s fired as urgent, with the id %s", self._subject, RULE, new.id)
        elif (alert := self._open()) and alert.severity == "urgent":
            log.error("%s: their own urgent low is already firing, and the engine sent nothing new", self._subject)
        else:
            advice = f"is the engine running with {RULE} on, and may this account write samples and read alerts?"
            log.error("%s: no urgent alert was seen; %s", self._subject, advice)
        return new is not None

    async def end(self) -> None:
        """End the low with a normal value if its episode is its own. Retract it if not, or if that is not enough."""
        if not self._began:
            return
        alert = self._open()
        # A real sample from a fast clock makes ours late, and a late sample ends no episode.
        is_in_order = any(one.rule == RULE and from_datetime(one.time) == self._began for one in self._recent.changes)
        if alert and from_datetime(alert.since) == self._began and is_in_order:
            await self._send(max(clock.now(), self._began + 1), value=NORMAL, unit="mg/dL")
            if await self._until(lambda: not self._open(), REBUILD_S):
                log.info("%s: recovered, at %d mg/dL", self._subject, NORMAL)
                return
        await self._retract({to_datetime(self._began)})
        log.info("%s: the low is retracted%s", self._subject, "; their own alert is still open" if self._open() else "")

    def _open(self) -> Alert | None:
        return next((alert for alert in self._recent.firing if alert.rule == RULE), None)

    async def _retract(self, times: set[datetime]) -> None:
        for time in sorted(times):
            await self._send(from_datetime(time), action="retract")
        await self._until(lambda: not self._open(), REBUILD_S)

    async def _send(self, time: int, **fields: object) -> None:
        sample = {"signal": "glucose", "time": time, "device": DEVICE, **fields}
        await self._client.publish(self._topic, msgspec.json.encode(sample), qos=1)

    async def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait at most this long for a condition on what has been heard, and return whether it holds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._heard.clear()
                    await self._heard.wait()
        return bool(condition())
