"""A late sample marks the tracks that it feeds. One rebuild follows when the late samples pause."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.alerts.transitions import TRANSITION
from physiostream.monitor.events import Revised
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import SAMPLE_TIME, Readings
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.state.track_runner import TrackRunner, TrackSpec
from physiostream.monitor.times import BEGINNING, END, SECOND, to_datetime

PAUSE_MS, LONGEST_WAIT_MS = SECOND, 30 * SECOND


class DirtyMark(Struct, frozen=True):
    """Says from when one track of one subject must be run again, and whether that may notify anybody."""

    since: int
    notify: bool = True
    edited: bool = False
    """A correction or a retraction is among its causes."""


DIRTY_MARKS = NoteKind("dirty", DirtyMark)


class RebuildQueue:
    """Holds the rebuilds that wait. Their marks are committed with the samples, so a restart takes them up again."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._marks = {(subject, track): mark for subject, track, mark in DIRTY_MARKS.all(self._log)}
        self._waits = dict.fromkeys(self._marks, (BEGINNING, BEGINNING))
        """When each is due, and the latest that this may become. A suspended mark has no entry."""

    def __len__(self) -> int:
        return len(self._waits)

    def add(self, subject: str, track: str, mark: DirtyMark, now: int) -> None:
        """Ask for a rebuild, joining it with one that already waits for the same track."""
        key = subject, track
        if known := self._marks.get(key):
            mark = DirtyMark(min(mark.since, known.since), mark.notify or known.notify, mark.edited or known.edited)
        if mark != known:
            self._marks[key] = mark
            DIRTY_MARKS.put(self._log, subject, track, mark)
        latest = self._waits.get(key, (END, now + LONGEST_WAIT_MS))[1]
        self._waits[key] = min(now + PAUSE_MS, latest), latest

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

    def due(self, now: int) -> Iterator[tuple[str, str, DirtyMark]]:
        """Return the subject, track and mark of each rebuild whose wait is over."""
        return iter([(*key, self._marks[key]) for key, (due_at, _) in self._waits.items() if due_at <= now])


def rebuild(
    log: Log, alerts: AlertManager, spec: TrackSpec, subject: str, rules: RuleSet, since: int, outcome: Outcome
) -> tuple[TrackRunner, int]:
    """Replace a track's readings and alert history from `since` on. Return its runner, and how many samples it ran."""
    track = spec.track
    log.drop_checkpoints(subject, track.name, since)
    runner = TrackRunner(
        spec, subject, rules.evaluators.get(track.name, ()), log.checkpoint(subject, track.name, since)
    )
    count_before, were_firing = (
        runner.count,
        [evaluator.current(rule_state).firing for _, evaluator, rule_state in runner.rule_states],
    )
    steps = list(runner.catch_up(log))  # all of it first: if the track raises, the old readings stay
    for index, kind in enumerate(track.readings if spec.stored else ()):
        revised = [time] if (time := log.drop_readings(subject, kind.name, since)) is not None else []
        for step in steps:
            rows = step.rows[index]
            if len(rows := rows[rows[:, SAMPLE_TIME] >= since]):
                outcome.readings.append(readings := Readings(subject, kind, rows))
                log.append_readings(readings, spec.made_by)
                revised.append(int(rows[:, kind.time_column].min()))
        if revised:
            outcome.events.append(Revised(subject, kind.name, to_datetime(min(revised))))
    for (_, evaluator, _), was_firing in zip(runner.rule_states, were_firing, strict=True):
        changes = [
            np.empty((0, TRANSITION.width)),
            *(step.changes[evaluator] for step in steps if evaluator in step.changes),
        ]
        alerts.rewrite_history(
            evaluator.alert_key(subject), evaluator.alert_format, since, was_firing, np.concatenate(changes)
        )
    return runner, runner.count - count_before
