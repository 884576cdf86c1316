"""Give one person a simulated urgent low on a live engine, and see that it fires.

The person may be real, so one who has a glucose alert of their own is refused.
"""

import asyncio
import logging

import aiomqtt
import msgspec

from physiostream.adapters import clock
from physiostream.adapters.cli.own_alerts import AlertWatch, refuse_if_firing, watching
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.client import connected
from physiostream.monitor.events import Alert
from physiostream.monitor.times import from_datetime
from physiostream.monitor.topics import Topics

log = logging.getLogger(__name__)

DEVICE, RULE = "simulated", "glucose_low"
LOW, NORMAL = 45, 100
"""In mg/dL."""
REBUILD_S, ALERT_S = 3, 10
"""The waits for a retraction's rebuild, which starts after a second, and for an alert."""


async def simulate_low(settings: MqttSettings, subject: str, recover_after_s: float | None) -> bool:
    """Send the low, end it after a while unless that is None, and return whether an urgent alert fired."""
    async with connected(settings) as client, watching(client, settings.topics, [subject]) as watch:
        low = _SimulatedLow(client, settings.topics, subject, watch)
        await low.make_way()
        try:
            has_fired = await low.begin()
            if has_fired and recover_after_s is not None:
                log.info("it ends in %g s", recover_after_s)
                await asyncio.sleep(recover_after_s)
            return has_fired
        finally:  # also after Ctrl-C
            if recover_after_s is not None:
                await low.end()


class _SimulatedLow:
    """This sends the samples of one low."""

    def __init__(self, client: aiomqtt.Client, topics: Topics, subject: str, watch: AlertWatch) -> None:
        self._client, self._topic, self._subject, self._watch = client, topics.samples(subject), subject, watch
        self._began = 0

    async def make_way(self) -> None:
        """Retract a simulated low that an earlier run left firing. Raise `UserError` if an alert remains."""
        if (alert := self._open()) and alert.value == LOW:  # alerts name no device, but a real sample stays anyway
            await self._retract(from_datetime(alert.since))
        refuse_if_firing(self._firing())

    async def begin(self) -> bool:
        """Send the low, and return whether an urgent alert is firing for it."""

        def fired() -> Alert | None:
            found = self._open()
            return found if found and found.severity == "urgent" else None

        self._began = clock.now()
        await self._send(self._began, value=LOW, unit="mg/dL")
        log.info("%s: sent a glucose of %d mg/dL from the device %r", self._subject, LOW, DEVICE)
        await self._watch.until(lambda: fired() or DEVICE in self._watch.refusals, ALERT_S)
        if refusal := self._watch.refusals.get(DEVICE):
            self._began = 0
            raise UserError(f"the engine refused the low: {refusal}")
        if new := fired():
            log.info("%s: %s fired as urgent, with the id %s", self._subject, RULE, new.id)
        else:
            advice = f"is the engine running with {RULE} on, and may this account write samples and read alerts?"
            log.error("%s: no urgent alert was seen; %s", self._subject, advice)
        return new is not None

    async def end(self) -> None:
        """End the low with a normal value if its episode is its own. Retract it if not, or if that is not enough."""
        if not self._began:
            return
        if (alert := self._open()) and (from_datetime(alert.since), alert.value) == (self._began, LOW):
            await self._send(time := max(clock.now(), self._began + 1), value=NORMAL, unit="mg/dL")
            if await self._watch.until(lambda: not self._open(), REBUILD_S):
                log.info("%s: recovered, at %d mg/dL", self._subject, NORMAL)
                return
            await self._send(time, action="retract")
        await self._retract(self._began)
        log.info("%s: the low is retracted%s", self._subject, "; their own alert is still open" if self._open() else "")

    def _firing(self) -> list[Alert]:
        """Return the alerts on glucose, and on the readings that are named after it."""
        return [alert for alert in self._watch.firing.get(self._subject, ()) if alert.source.startswith("glucose")]

    def _open(self) -> Alert | None:
        return next((alert for alert in self._firing() if alert.rule == RULE), None)

    async def _retract(self, time: int) -> None:
        await self._send(time, action="retract")
        await self._watch.until(lambda: not self._firing(), REBUILD_S)

    async def _send(self, time: int, **fields: object) -> None:
        sample = {"signal": "glucose", "time": time, "device": DEVICE, **fields}
        await self._client.publish(self._topic, msgspec.json.encode(sample), qos=1)
