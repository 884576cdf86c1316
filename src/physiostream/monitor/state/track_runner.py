"""A runner takes one subject through one track. It holds the track's state, the rules' states and the checkpoints."""

import hashlib
import heapq
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice

import msgspec
import numpy as np
from msgspec import Struct

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.evaluator import RateWindow, RuleEvaluator, RuleState
from physiostream.monitor.errors import TrackError
from physiostream.monitor.readings import Readings
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.state.log import Log, Provenance
from physiostream.monitor.state.sample_columns import SampleColumns
from physiostream.monitor.state.wrong_clocks import is_ahead, logged_at_alert_times
from physiostream.monitor.times import BEGINNING, END
from physiostream.monitor.track import Block, Track, sample_order

CHECKPOINT_EVERY = 512
"""Samples. Running this many again takes a few milliseconds."""
_SAMPLES_AT_ONCE = 2048


class TrackSpec:
    """Holds what all the runners of a track share."""

    def __init__(self, track: Track, *, stored: bool) -> None:
        self.track, self.stored = track, stored
        self.takes_alert_times = track.hears_standby and not stored
        """Whether it serves the rules on measured levels, which take a sample from a wrong clock when it arrives."""
        self.takeover_ms = {name: 0 if track.hears_standby else SIGNALS[name].takeover_ms for name in track.signals}
        self.channels = np.array([track.signals.index(name) if name in track.signals else -1 for name in SIGNALS])
        settings = json.dumps(dict(track.settings), sort_keys=True)
        fresh = track.start()
        layouts = [kind.describe() for kind in track.readings]
        described = repr((track.name, track.version, settings, layouts, fresh.dtype.descr, fresh.shape))
        self.provenance = Provenance(
            track.name, track.version, settings, hashlib.sha256(described.encode()).hexdigest()[:12]
        )

    def is_needed(self, signals: Iterable[str]) -> bool:
        """Return whether a person who has sent these signals needs this track."""
        return not self.track.waits_for or any(signal in self.track.waits_for for signal in signals)


class ActiveDevice(Struct, array_like=True, gc=False):
    """Names the device whose samples of a streamed signal feed the track."""

    device: str
    unbroken_since: int
    last: int


class Checkpoint(Struct, array_like=True, gc=False):
    """Holds all that a runner needs in order to go on from its `position`."""

    fingerprint: str
    number: int
    count: int
    position: tuple[int, str, str]
    state: bytes
    active_devices: dict[str, ActiveDevice]
    rule_states: dict[str, tuple[bytes, RateWindow]]


class Step(Struct, gc=False):
    """Holds what one block produced: rows for each of the track's readings, and each rule's transitions."""

    rows: Sequence[Floats]
    changes: dict[RuleEvaluator, Floats]


class TrackRunner:
    """Runs one track, and the rules on its readings, over one subject's samples."""

    def __init__(
        self, spec: TrackSpec, subject: str, evaluators: Sequence[tuple[int, RuleEvaluator]], saved: bytes | None
    ) -> None:
        """Start from the checkpoint `saved`, or from nothing if it is missing, damaged or from another version."""
        self.spec, self.subject = spec, subject
        self.state = spec.track.start()
        start = _decode(saved, spec) or Checkpoint("", 0, 0, (BEGINNING, "", ""), b"", {}, {})
        if start.state:
            record = np.frombuffer(start.state, self.state.dtype).reshape(self.state.shape)
            self.state = record.copy().view(type(self.state))
        self.position, self.count, self.active_devices = start.position, start.count, start.active_devices
        self.rule_states = [
            (at, evaluator, RuleState.restored(*start.rule_states.get(evaluator.state_key, ())))
            for at, evaluator in evaluators
        ]
        """For each rule: the index of its reading, its evaluator, and where this subject stands with it."""
        self._saved_count, self._saved_number = start.count, start.number
        self._last_provisional = b""
        self.held_from = END
        """The time of the first sample that `catch_up` left out because its time has not come."""

    def would_change(self, late: Sample) -> bool:
        """Return whether a sample from before `position` matters. A standby device's does not."""
        active, takeover_ms = self.active_devices.get(late.signal), self.spec.takeover_ms.get(late.signal)
        if active is None or takeover_ms is None:
            return takeover_ms is not None
        return late.device == active.device or not active.unbroken_since < late.time < active.last + takeover_ms

    def advance(self, columns: SampleColumns) -> Step | None:
        """Run samples from after `position`. Return None if the track takes none of them."""
        samples = columns.samples
        if columns.is_one_run:
            # Once the first sample is taken so are the rest, and only the last moves the active device.
            taken = samples if self._take(samples[:1]) and self._take(samples[-1:]) else self._take(samples)
        else:
            taken = self._take(samples)
        if not taken:
            return None
        if len(taken) == len(samples):
            block = Block(columns.times, self.spec.channels[columns.channels], columns.values, taken)
        else:
            block = Block.of(taken, self.spec.track.signals)
        self.position = sample_order(taken[-1])
        self.count += len(taken)
        changes = {}
        try:
            rows = self.spec.track.update(self.state, block)
            for index, evaluator, rule_state in self.rule_states:
                if len(rows[index]) and (found := evaluator.evaluate(rule_state, rows[index])) is not None:
                    changes[evaluator] = found
        except Exception as error:
            raise _as_track_error(error) from error
        return Step(rows, changes)

    def catch_up(self, log: Log, now: int) -> Iterator[Step]:
        """Run the log's samples from after `position`."""
        start = self.position
        logged = [self._logged(log, signal, start[0], now) for signal in self.spec.track.signals]
        samples = dropwhile(lambda sample: sample_order(sample) <= start, heapq.merge(*logged, key=sample_order))
        while some := list(islice(samples, _SAMPLES_AT_ONCE)):
            if step := self.advance(SampleColumns.of(some)):
                yield step
                self.checkpoint(log)

    def provisional(self, now: int) -> list[Readings]:
        """Return the readings that the wall clock says are overdue, unless they were returned before."""
        track = self.spec.track
        try:
            blocks = track.provisional(self.state, now)
        except Exception as error:
            raise _as_track_error(error) from error
        if not blocks or (content := b"".join(rows.tobytes() for rows in blocks)) == self._last_provisional:
            return []
        self._last_provisional = content
        return [
            Readings(self.subject, kind, rows) for kind, rows in zip(track.readings, blocks, strict=True) if len(rows)
        ]

    def checkpoint(self, log: Log) -> None:
        """Save a checkpoint, if enough samples have come since the last one."""
        if self.count - self._saved_count < CHECKPOINT_EVERY:
            return
        self._saved_count, self._saved_number = self.count, (number := self._saved_number + 1)
        rule_states = {
            evaluator.state_key: (its.record.tobytes(), its.window) for _, evaluator, its in self.rule_states
        }
        fingerprint, state = self.spec.provenance.fingerprint, self.state.tobytes()
        saved = Checkpoint(fingerprint, number, self.count, self.position, state, self.active_devices, rule_states)
        # Slots rotate like the Towers of Hanoi: a few checkpoints reach all the way back, and are dense near now.
        slot = (number & -number).bit_length()
        log.save_checkpoint(self.subject, self.spec.track.name, slot, self.position[0], msgspec.msgpack.encode(saved))

    def _logged(self, log: Log, signal: str, start: int, now: int) -> Iterator[Sample]:
        if self.spec.takes_alert_times:
            yield from logged_at_alert_times(log, self.subject, signal, start)
            return
        for sample in log.samples(self.subject, signal, start, END):
            if sample.alert_time and is_ahead(sample, now):
                self.held_from = min(self.held_from, sample.time)
            else:
                yield sample

    def _take(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return the samples of this track's signals; of a streamed signal, only one device's at a time."""
        taken, active_devices, takeovers = [], self.active_devices, self.spec.takeover_ms
        for sample in samples:
            takeover_ms = takeovers.get(sample.signal)
            if takeover_ms is None or sample.action == "retract":
                continue
            if takeover_ms:
                active = active_devices.get(sample.signal)
                if active is None or sample.time - active.last >= takeover_ms:
                    active_devices[sample.signal] = ActiveDevice(sample.device, sample.time, sample.time)
                elif sample.device == active.device:
                    active.last = sample.time
                else:
                    continue
            taken.append(sample)
        return taken


def _as_track_error(error: Exception) -> TrackError:
    return TrackError(str(error) if isinstance(error, TrackError) else f"raised {type(error).__name__}")


def _decode(saved: bytes | None, spec: TrackSpec) -> Checkpoint | None:
    try:
        checkpoint = msgspec.msgpack.decode(saved or b"", type=Checkpoint)
    except msgspec.DecodeError:
        return None
    return checkpoint if checkpoint.fingerprint == spec.provenance.fingerprint else None
