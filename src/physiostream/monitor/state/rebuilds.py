"""A late sample marks the tracks that it feeds. One rebuild follows when the late samples pause."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.alerts.manager import Desk
from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.alerts.transitions import CHANGE
from physiostream.monitor.events import Revised
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import SAMPLE_TIME, Readings
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import Notes
from physiostream.monitor.state.track_runner import Lane, Plan
from physiostream.monitor.times import BEGINNING, END, SECOND, to_datetime

PAUSE_MS, LONGEST_WAIT_MS = SECOND, 30 * SECOND


class Mark(Struct, frozen=True):
    since: int
    notify: bool = True
    edited: bool = False
    """A correction or a retraction is among its causes."""


class Marks:
    """They are committed with the samples, so a restart takes them up again."""

    def __init__(self, log: Log) -> None:
        self._notes = Notes(log, "dirty", Mark)
        self._marks = {(subject, track): mark for subject, track, mark in self._notes}
        self._waits = dict.fromkeys(self._marks, (BEGINNING, BEGINNING))
        """When each is due, and the latest that this may become. A suspended mark has no entry."""

    def __len__(self) -> int:
        return len(self._waits)

    def add(self, subject: str, track: str, mark: Mark, now: int) -> None:
        key = subject, track
        if known := self._marks.get(key):
            mark = Mark(min(mark.since, known.since), mark.notify or known.notify, mark.edited or known.edited)
        if mark != known:
            self._marks[key] = mark
            self._notes.put(subject, track, mark)
        latest = self._waits.get(key, (END, now + LONGEST_WAIT_MS))[1]
        self._waits[key] = min(now + PAUSE_MS, latest), latest

    def reach_back(self, subject: str, track: str, since: int) -> None:
        """If a rebuild waits, make it start no later than this."""
        if (known := self._marks.get((subject, track))) and since < known.since:
            self._marks[subject, track] = mark = replace(known, since=since)
            self._notes.put(subject, track, mark)

    def suspend(self, subject: str, track: str, since: int, now: int) -> None:
        """Keep a mark for after the next restart."""
        self.add(subject, track, Mark(since), now)
        del self._waits[subject, track]

    def is_suspended(self, subject: str, track: str) -> bool:
        return (subject, track) in self._marks and (subject, track) not in self._waits

    def remove(self, subject: str, track: str) -> None:
        del self._marks[subject, track], self._waits[subject, track]
        self._notes.put(subject, track, None)

    def forget(self, subject: str) -> None:
        for key in [key for key in self._marks if key[0] == subject]:
            del self._marks[key]
            self._waits.pop(key, None)

    def due(self, now: int) -> Iterator[tuple[str, str, Mark]]:
        return iter([(*key, self._marks[key]) for key, (due_at, _) in self._waits.items() if due_at <= now])


def rebuild(
    log: Log, desk: Desk, plan: Plan, subject: str, rules: RuleSet, since: int, outcome: Outcome
) -> tuple[Lane, int]:
    """Replace a track's readings and alert history from `since` on. Give its lane, and how many samples it ran."""
    track = plan.track
    log.drop_checkpoints(subject, track.name, since)
    lane = Lane(plan, subject, rules.watches.get(track.name, ()), log.checkpoint(subject, track.name, since))
    count_before, were_firing = lane.count, [watch.standing(condition).firing for _, watch, condition in lane.watched]
    steps = list(lane.catch_up(log))  # all of it first: if the track raises, the old readings stay
    for index, kind in enumerate(track.readings if plan.stored else ()):
        revised = [time] if (time := log.drop_readings(subject, kind.name, since)) is not None else []
        for step in steps:
            rows = step.rows[index]
            if len(rows := rows[rows[:, SAMPLE_TIME] >= since]):
                outcome.readings.append(readings := Readings(subject, kind, rows))
                log.append_readings(readings, plan.made_by)
                revised.append(int(rows[:, kind.time_column].min()))
        if revised:
            outcome.events.append(Revised(subject, kind.name, to_datetime(min(revised))))
    for (_, watch, _), was_firing in zip(lane.watched, were_firing, strict=True):
        changes = [np.empty((0, CHANGE.width)), *(step.changes[watch] for step in steps if watch in step.changes)]
        desk.revise(watch.case(subject), watch.wording, since, was_firing, np.concatenate(changes))
    return lane, lane.count - count_before
