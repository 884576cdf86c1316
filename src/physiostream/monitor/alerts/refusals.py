"""This module raises an alert when all of a sensor's samples are being refused, since it may be hiding a low."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.alerts.transitions import AlertKey, Transition
from physiostream.monitor.events import Event, Reject
from physiostream.monitor.ingest.admission import AdmissionPolicy
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.state.log import Log
from physiostream.monitor.times import BEGINNING, HOUR, MINUTE

UNREADABLE = "samples"
"""The source of an alert on input that names no signal of ours. Any stored sample of the subject ends it."""
_QUIET_MS = 30 * MINUTE
"""An alert that has resolved does not fire again for this long, so that a sensor that half works is no storm."""
_MOST_STRANGERS = 1000
"""How many more subjects may have open alerts than have samples. It bounds what a flood of bad input can store."""
_MOST_RUNS, _MOST_DEVICES = 100_000, 8
_LONGEST_DETAIL = 200
_origin = attrgetter("subject", "signal", "device")


@dataclass(slots=True)
class _Run:
    """Counts the refusals since a source's last stored sample, and since that of each of its devices."""

    total: int = 0
    devices: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Each one's count, and when it was last refused."""
    resolved_at: int = BEGINNING

    @property
    def count(self) -> int:
        return max([self.total, *(count for count, _ in self.devices.values())])

    def add_refusal(self, device: str, now: int) -> None:
        self.total += 1
        if device in self.devices or len(self.devices) < _MOST_DEVICES:
            self.devices[device] = self.devices.get(device, (0, now))[0] + 1, now

    def add_stored(self, devices: set[str] | None, now: int) -> None:
        """End the counts of these devices, or of all, and of those that have stopped sending."""
        self.total = 0
        self.devices = {
            device: (count, at)
            for device, (count, at) in self.devices.items()
            if devices is not None and device not in devices and now - at < _QUIET_MS
        }


class RefusalDetector:
    """Counts each subject's refused samples by signal, and applies the rules with a `refused` test."""

    def __init__(
        self,
        log: Log,
        alerts: AlertManager,
        admission: AdmissionPolicy,
        rules: Callable[[str], RuleSet],
        event_time: Callable[[str, int], int],
    ) -> None:
        self._log, self._alerts, self._admission = log, alerts, admission
        self._rules, self._event_time = rules, event_time
        keys = map(alerts.key_of, alerts.all_open())
        self._runs = {(key.subject, key.source): _Run(1) for key in keys if key.rule and key.rule.refused}

    def observe(self, outcome: Outcome, now: int) -> None:
        """Take what became of one live batch, and add any alerts to it."""
        if len(self._runs) >= _MOST_RUNS:
            self._runs = {stream: run for stream, run in self._runs.items() if stream[0] in self._alerts.open}
        last: dict[tuple[str, str], Reject] = {}
        for event in outcome.events:
            if isinstance(event, Reject) and event.subject:
                last[stream := (event.subject, event.signal or UNREADABLE)] = event
                self._runs.setdefault(stream, _Run()).add_refusal(event.device, now)
        working: dict[tuple[str, str], set[str]] = {}
        for subject, signal, device in set(map(_origin, outcome.stored)) if self._runs else ():
            working.setdefault((subject, signal), set()).add(device)
        for subject, source in self._runs.keys() & {*working, *((subject, UNREADABLE) for subject, _ in working)}:
            self._runs[subject, source].add_stored(working.get((subject, source)), now)
            self._resolve(subject, source, now, outcome.events)
        for (subject, source), reject in last.items():
            if (run := self._runs.get((subject, source))) and abs(now - run.resolved_at) >= _QUIET_MS:
                self._fire(subject, source, run.count, reject, now, outcome.events)

    def _fire(self, subject: str, source: str, count: int, reject: Reject, now: int, events: list[Event]) -> None:
        for key in self._keys(subject, source):
            assert key.rule and key.rule.refused
            if count >= key.rule.refused and self._is_a_fault(subject, reject.reason, now):
                time, detail = self._event_time(subject, now) or now, reject.message[:_LONGEST_DETAIL]
                note = f"The reason is {reject.reason}"
                self._alerts.apply(
                    key, Transition(True, time, time, key.rule.severity, None, detail, note=note), now, events
                )

    def _is_a_fault(self, subject: str, reason: str, now: int) -> bool:
        """Return whether a run of refusals may mean that a person's sensor is not being heard."""
        if reason in ("erased", "too_many_subjects") or self._admission.is_barred(subject):
            return False
        newest = max(self._log.newest(subject).values(), default=BEGINNING)
        if not newest and subject not in self._admission.roster:
            return len(self._alerts.open) < self._admission.subject_count + _MOST_STRANGERS
        # Many devices also send what we do not take, which is no fault while the rest of their samples are stored.
        return reason != "unknown_signal" or self._event_time(subject, now) - newest > HOUR

    def _resolve(self, subject: str, source: str, now: int, events: list[Event]) -> None:
        run, time = self._runs[subject, source], self._event_time(subject, now)
        for key in self._keys(subject, source):
            assert key.rule and key.rule.refused
            ending = Transition(False, time, time, key.rule.severity)
            if run.count < key.rule.refused and self._alerts.apply(key, ending, now, events):
                run.resolved_at = now
        if not run.count and abs(now - run.resolved_at) >= _QUIET_MS:
            del self._runs[subject, source]

    def _keys(self, subject: str, source: str) -> list[AlertKey]:
        rules = self._rules(subject).refusals
        return [AlertKey(subject, name, source, rule) for name, rule in rules if rule.on in ("", source)]
