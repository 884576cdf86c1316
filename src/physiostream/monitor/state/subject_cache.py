"""The cache holds the subjects whose state is in memory. One that leaves is read back from the log when needed."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.errors import TrackError
from physiostream.monitor.events import Event, Notice
from physiostream.monitor.settings import Limits
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.rebuilds import RebuildQueue
from physiostream.monitor.state.track_runner import TrackRunner, TrackSpec
from physiostream.monitor.times import END


@dataclass(slots=True)
class Subject:
    """Holds one subject's state in memory."""

    name: str
    rules: RuleSet
    newest: dict[str, int]
    """The time of the newest sample of each signal."""
    runners: dict[str, TrackRunner] = field(default_factory=dict)
    used_at: int = 0


class SubjectCache:
    """Loads subjects and their track runners on demand, and drops those that were least recently used."""

    def __init__(self, log: Log, marks: RebuildQueue, rules: Callable[[str], RuleSet], limits: Limits) -> None:
        self._log, self._marks, self._rules, self._limits = log, marks, rules, limits
        self.subjects: OrderedDict[str, Subject] = OrderedDict()
        """The one that has been idle longest is first."""

    def load(self, name: str, now: int) -> Subject:
        """Return a subject, reading it from the log if it is not in memory."""
        subject = self.subjects.get(name)
        if subject is None:
            subject = self.subjects[name] = Subject(name, self._rules(name), self._log.newest(name))
        self.subjects.move_to_end(name)
        subject.used_at = now
        return subject

    def forget(self, name: str) -> None:
        """Drop a subject from memory, so that its next use reads the log again."""
        self.subjects.pop(name, None)

    def evict(self, now: int) -> None:
        """Drop the subjects that have been idle too long, or that are past the limit."""
        while self.subjects:
            oldest = next(iter(self.subjects.values()))
            if len(self.subjects) <= self._limits.subjects_in_memory and now - oldest.used_at < self._limits.idle:
                return
            del self.subjects[oldest.name]

    def runner(
        self, subject: Subject, spec: TrackSpec, since: int, now: int, events: list[Event]
    ) -> TrackRunner | None:
        """Return the subject's runner for a track, restoring it from the log if need be.

        It returns None while the track is quarantined. The track then misses the samples from `since` on.
        """
        name, track = subject.name, spec.track
        if runner := subject.runners.get(track.name):
            return runner
        if self._marks.is_suspended(name, track.name):
            self._marks.suspend(name, track.name, since, now)
            return None
        has_history = any(signal in subject.newest for signal in track.signals)
        saved = self._log.checkpoint(name, track.name, END) if has_history else None
        runner = TrackRunner(spec, name, subject.rules.evaluators.get(track.name, ()), saved)
        try:
            for _ in runner.catch_up(self._log, now) if has_history else ():
                pass  # their readings are stored already, perhaps by another version
        except TrackError as error:
            events.append(self.quarantine(subject, spec, min(since, runner.position[0]), error, now))
            return None
        # If its newest samples were taken out, new readings will land among theirs until the rebuild.
        self._marks.extend_back(name, track.name, runner.position[0])
        self._marks.hold(runner, runner.held_from, now)
        subject.runners[track.name] = runner
        return runner

    def quarantine(self, subject: Subject, spec: TrackSpec, since: int, error: TrackError, now: int) -> Notice:
        """Set aside a track that failed, for this subject and until the next start. Return the notice."""
        subject.runners.pop(spec.track.name, None)
        self._marks.suspend(subject.name, spec.track.name, since, now)
        message = f"track {spec.track.name} {error}; its samples are stored, and it is tried again at a restart"
        return Notice(subject.name, "quarantined", message)
