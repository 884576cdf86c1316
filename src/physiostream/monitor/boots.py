"""Give times to samples from devices that have no clock, only a boot id and an uptime."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from physiostream.monitor.events import Record
from physiostream.monitor.log import Log
from physiostream.monitor.notes import Notes
from physiostream.monitor.samples import Label, RefusedError
from physiostream.monitor.times import SECOND

Uptime = Annotated[float, Meta(ge=0, le=1e9)]


class Clockless(Struct):
    boot: Label
    uptime: Uptime
    """Seconds from the boot to the sample."""
    sent_uptime: Uptime = 0
    """Seconds from the boot to sending it, for a sample that waited on the device."""
    device: Label | None = None

    @classmethod
    def of(cls, record: Record) -> "Clockless":
        try:
            return msgspec.convert(record, cls)
        except msgspec.ValidationError as error:
            raise RefusedError("bad_field", f"a sample without a time needs boot and uptime: {error}") from None

    @property
    def key(self) -> str:
        return msgspec.json.encode([self.device or "", self.boot]).decode()


class Boots:
    """Each boot is anchored once, so a resent sample keeps its time."""

    def __init__(self, log: Log) -> None:
        self._notes = Notes(log, "boot", int)
        self._unsaved: dict[tuple[str, str], int] = {}

    def times(self, waiting: list[tuple[str, Clockless]], now: int) -> list[int]:
        """Times for all the clockless samples that arrived together. The newest of a new boot is taken to be now."""
        latest: dict[tuple[str, str], float] = {}
        for subject, sample in waiting:
            boot = subject, sample.key
            latest[boot] = max(latest.get(boot, 0), sample.uptime, sample.sent_uptime)
        known = {boot: self._notes.get(*boot) for boot in latest}
        self._unsaved = {boot: now - round(latest[boot] * SECOND) for boot in latest if known[boot] is None}
        anchors = {boot: anchor or self._unsaved[boot] for boot, anchor in known.items()}
        return [anchors[subject, sample.key] + round(sample.uptime * SECOND) for subject, sample in waiting]

    def save(self, accepted: set[str]) -> None:
        """Keep the new anchors of these subjects. One that was refused must leave nothing behind."""
        for (subject, key), anchor in self._unsaved.items():
            if subject in accepted:
                self._notes.put(subject, key, anchor)
        self._unsaved = {}
