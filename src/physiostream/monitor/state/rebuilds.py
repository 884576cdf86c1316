"""A late sample marks the tracks that it feeds. One rebuild follows when the late samples pause."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.alerts import kernels
from physiostream.monitor.alerts.history import rewrite_history
from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.events import Revised
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import SAMPLE_TIME, Readings
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.state.track_runner import Step, TrackRunner
from physiostream.monitor.times import BEGINNING, END, SECOND, to_datetime

PAUSE_MS, LONGEST_WAIT_MS = SECOND, 30 * SECOND


class DirtyMark(Struct, frozen=True):
    """Says from when one track of one subject must be run again, and whether that may notify anybody."""

    since: int
    notify: bool = True
    edited: bool = False
    """A correction or a retraction is among its causes."""
    not_before: int = BEGINNING
    """For a sample from a clock that is ahead, its time."""


DIRTY_MARKS = NoteKind("dirty", DirtyMark)


class RebuildQueue:
    """Holds the rebuilds that wait. Their marks are committed with the samples, so a restart takes them up again."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._marks = {(subject, track): mark for subject, track, mark in DIRTY_MARKS.all(self._log)}
        self._waits = dict.fromkeys(self._marks, (BEGINNING, BEGINNING))
        """When each is due, and the latest that this may become. A suspended mark has no entry."""

    def __len__(self) -> int:
        return sum(not self._marks[key].not_before for key in self._waits)

    def add(self, subject: str, track: str, mark: DirtyMark, now: int) -> None:
        """Ask for a rebuild, joining it with one that already waits for the same track."""
        key = subject, track
        if known := self._marks.get(key):
            since, not_before = min(mark.since, known.since), min(mark.not_before, known.not_before)
            mark = DirtyMark(since, mark.notify or known.notify, mark.edited or known.edited, not_before)
        if mark != known:
            self._marks[key] = mark
            DIRTY_MARKS.put(self._log, subject, track, mark)
        latest = self._waits.get(key, (END, now + LONGEST_WAIT_MS))[1]
        self._waits[key] = min(now + PAUSE_MS, latest), latest

    def hold(self, runner: TrackRunner, time: int, now: int) -> None:
        """Ask for a rebuild once `time` has come, to take in a sample from a clock that is ahead. END asks for none."""
        if time < END:
            self.add(runner.subject, runner.spec.track.name, DirtyMark(time, not_before=time), now)

    def extend_back(self, subject: str, track: str, since: int) -> None:
        """If a rebuild waits, make it start no later than this."""
        if (known := self._marks.get((subject, track))) and since < known.since:
            self._marks[subject, track] = mark = replace(known, since=since)
            DIRTY_MARKS.put(self._log, subject, track, mark)

    def suspend(self, subject: str, track: str, since: int, now: int) -> None:
        """Keep a mark, but do not rebuild until after the next restart."""
        self.add(subject, track, DirtyMark(since), now)
        del self._waits[subject, track]

    def is_suspended(self, subject: str, track: str) -> bool:
        """Return whether this track waits for a restart."""
        return (subject, track) in self._marks and (subject, track) not in self._waits

    def remove(self, subject: str, track: str) -> None:
        """Drop the mark of a track that has been rebuilt."""
        del self._marks[subject, track], self._waits[subject, track]
        DIRTY_MARKS.put(self._log, subject, track, None)

    def forget(self, subject: str) -> None:
        """Drop the marks of an erased subject."""
        for key in [key for key in self._marks if key[0] == subject]:
            del self._marks[key]
            self._waits.pop(key, None)

    def due(self, now: int, *, at_once: bool = False) -> list[tuple[str, str, DirtyMark]]:
        """Return the subject, track and mark of each rebuild whose pause is over, or `at_once` without any pause."""
        # A wait that is longer than a pause began before the clock stepped back.
        over = [key for key, (due_at, _) in self._waits.items() if at_once or not 0 < due_at - now <= PAUSE_MS]
        return [(*key, self._marks[key]) for key in over if self._marks[key].not_before <= now]


def rebuild(log: Log, alerts: AlertManager, runner: TrackRunner, since: int, now: int, outcome: Outcome) -> Step:
    """Run a runner that starts before `since`, and replace its track's readings and alert history from there on.

    Return each rule's transitions from `since` on, as a step without readings.
    """
    spec, subject = runner.spec, runner.subject
    were_firing = [evaluator.current(rule_state).firing for _, evaluator, rule_state in runner.rule_states]
    steps = list(runner.catch_up(log, now))  # all of it first: if the track raises, the old readings stay
    for index, kind in enumerate(spec.track.readings if spec.stored else ()):
        revised = [time] if (time := log.drop_readings(subject, kind.name, since)) is not None else []
        for step in steps:
            rows = step.rows[index]
            if len(rows := rows[rows[:, SAMPLE_TIME] >= since]):
                outcome.readings.append(readings := Readings(subject, kind, rows))
                log.append_readings(readings, spec.provenance)
                revised.append(int(rows[:, kind.time_column].min()))
        if revised:
            outcome.events.append(Revised(subject, kind.name, to_datetime(min(revised))))
    transitions = {}
    for (_, evaluator, _), was_firing in zip(runner.rule_states, were_firing, strict=True):
        found = [step.changes[evaluator] for step in steps if evaluator in step.changes]
        rows = np.concatenate([np.empty((0, kernels.WIDTH)), *found])
        rewrite_history(log, alerts, subject, evaluator, since, was_firing, rows)
        transitions[evaluator] = rows[rows[:, SAMPLE_TIME] >= since]
    return Step((), transitions)
