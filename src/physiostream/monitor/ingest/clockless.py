"""Give times to samples from devices that have no clock, only a boot id and an uptime.

A sample's time is its boot's anchor plus its uptime. No message arrives before it is sent, so each one shows the
latest that the boot can have been. A first message that waited on its way sets the anchor too late by that wait;
a quicker one then moves the anchor back, and with it the samples that are already stored.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from physiostream.monitor.engine import Engine
from physiostream.monitor.events import Event, Notice, Record, Reject
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import Label, RefusedError, Sample
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import DAY, MINUTE, SECOND

TOLERANCE_MS = 5 * SECOND
"""Delays that differ by less than this move nothing."""
CONFIRMED_AFTER_MS = MINUTE
"""Messages that come this far apart with the same delay are not a backlog."""
LONGEST_WAIT_MS = 30 * DAY
MOST_MOVABLE = 100_000
_FASTEST_DRIFT, _LARGEST_STEP_MS = 0.02, 5 * MINUTE

Uptime = Annotated[float, Meta(ge=0, le=1e9)]
Key = tuple[str, str, str]
"""A subject, a device and a boot id."""


class Clockless(Struct):
    """Holds the fields that a device without a clock sends in place of a time."""

    boot: Label
    uptime: Uptime
    """Seconds from the boot to the sample."""
    sent_uptime: Uptime = 0
    """Seconds from the boot to sending it, for a sample that waited on the device."""
    device: Label | None = None

    @classmethod
    def of(cls, record: Record) -> "Clockless":
        """Read those fields from a record, or raise `RefusedError`."""
        try:
            return msgspec.convert(record, cls)
        except msgspec.ValidationError as error:
            raise RefusedError("bad_field", f"a sample without a time needs boot and uptime: {error}") from None


class Boot(Struct):
    """Records when one boot of a device began, as far as its messages show."""

    anchors: list[int]
    """One, and another for each time that a fast device has run ahead since it was confirmed."""
    set_at: int
    movable: dict[str, list[int]] | None
    """Until the anchor is confirmed, the uptimes of the stored samples of each signal."""
    steps: list[int] = []
    """The last uptime of each anchor but the newest."""
    previous: str | None = None
    """The boot of this device that was heard before it."""

    def time(self, uptime: int) -> int:
        """Return the time of a sample that was taken this many milliseconds after the boot."""
        return self.anchors[bisect_left(self.steps, uptime)] + uptime

    def last_movable(self) -> int:
        """Return the time of the last sample that could still be moved, or 0 if there is none."""
        return self.anchors[0] + max(map(max, self.movable.values())) if self.movable else 0


BOOTS = NoteKind("boot", Boot)
LAST_BOOTS = NoteKind("last_boot", str)
"""The id of each device's newest boot."""


class UptimeResolver:
    """Turns uptimes into times. For each batch, call `times`, feed the engine, and then call `save`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._log = engine, engine.log

    def times(self, waiting: list[tuple[str, Clockless]], now: int) -> list[int]:
        """Return a time for each of the clockless samples that arrived together."""
        self._boots: dict[Key, Boot] = {}
        self._changed: set[Key] = set()
        self._new: set[Key] = set()
        self._events: list[Event] = []
        keys = [(subject, sample.device or "", sample.boot) for subject, sample in waiting]
        newest: dict[Key, int] = defaultdict(int)
        for key, (_, sample) in zip(keys, waiting, strict=True):
            newest[key] = max(newest[key], round(max(sample.uptime, sample.sent_uptime) * SECOND))
        later_boots = Counter(key[:2] for key in newest)
        for key, uptime in newest.items():
            later_boots[key[:2]] -= 1  # two boots that ended in the same millisecond would conflict
            self._boots[key] = self._anchored(key, now - uptime - later_boots[key[:2]], now)
        times = [self._boots[key].time(round(one.uptime * SECOND)) for key, (_, one) in zip(keys, waiting, strict=True)]
        self._given = set(zip(keys, times, strict=True))
        return times

    def save(self, outcome: Outcome) -> None:
        """Keep what was learned, and add its events to `outcome`. A refused boot leaves nothing behind."""
        for sample in outcome.stored:
            key = sample.subject, sample.device, sample.boot
            if (key, sample.time) in self._given and (movable := self._boots[key].movable) is not None:
                movable.setdefault(sample.signal, []).append(sample.time - self._boots[key].anchors[0])
                self._changed.add(key)
        for key, boot in self._boots.items():
            if key in self._changed:
                if key in self._new:
                    boot.previous = LAST_BOOTS.get(self._log, *key[:2])
                    LAST_BOOTS.put(self._log, *key)
                self._check_previous(key, boot, outcome)
                if boot.movable and sum(map(len, boot.movable.values())) > MOST_MOVABLE:
                    boot.movable = None
                BOOTS.put(self._log, key[0], _note_key(*key[1:]), boot)
        outcome.events[:0] = self._events

    def _anchored(self, key: Key, latest: int, now: int) -> Boot:
        """Return the boot with its anchor corrected. It began no later than `latest`, going by this batch."""
        boot = BOOTS.get(self._log, key[0], _note_key(*key[1:]))
        if boot is None:
            self._new.add(key)
            return Boot([latest], now, {})
        ahead, age = boot.anchors[-1] - latest, now - boot.set_at
        if boot.movable is None:
            if not TOLERANCE_MS < ahead <= max(_LARGEST_STEP_MS, _FASTEST_DRIFT * age):
                return boot  # a leap that is no drift is refused by the engine, as a time in the future
            boot.steps.append(now + TOLERANCE_MS - boot.anchors[-1])  # past every uptime that it has sent
            boot.anchors.append(latest)
            boot.set_at = now
        elif TOLERANCE_MS < ahead <= LONGEST_WAIT_MS:
            self._move(key, boot.anchors[0], boot.movable, ahead, now)
            boot.anchors, boot.set_at = [latest], now
        elif abs(ahead) <= TOLERANCE_MS and age >= CONFIRMED_AFTER_MS:
            boot.movable = None
        else:
            return boot
        self._changed.add(key)
        return boot

    def _move(self, key: Key, anchor: int, movable: dict[str, list[int]], earlier_by: int, now: int) -> None:
        stored: list[Sample] = []
        for signal, uptimes in movable.items():
            times = {anchor + uptime for uptime in uptimes}
            found = self._engine.log.samples(key[0], signal, min(times), max(times))
            stored += [sample for sample in found if sample.time in times and sample.device == key[1]]
        self._engine.remove(stored, now, notify=False)
        self._events += self._engine.settle(now, key[0]).events  # their readings must go before others come
        moved = self._engine.feed([replace(one, time=one.time - earlier_by) for one in stored], now, notify=False)
        self._events += [event for event in moved.events if isinstance(event, Reject)]

    def _check_previous(self, key: Key, boot: Boot, outcome: Outcome) -> None:
        """Warn once of a boot that ended before any of its messages came promptly: it can never be placed."""
        before = None if boot.previous is None else BOOTS.get(self._log, key[0], _note_key(key[1], boot.previous))
        if before and (overlap := before.last_movable() - boot.anchors[0]) > TOLERANCE_MS:
            message = f"boot {boot.previous!r} overlaps the next; its times are at least {overlap // SECOND} s too late"
            outcome.events.append(Notice(key[0], "uncertain_times", message))
            boot.previous = None


def _note_key(device: str, boot: str) -> str:
    return msgspec.json.encode([device, boot]).decode()
