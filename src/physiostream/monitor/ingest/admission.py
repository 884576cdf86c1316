"""The admission policy says who may send, and for which times."""

from typing import Literal

from msgspec.structs import replace

from physiostream.monitor.events import Event, Notice
from physiostream.monitor.ingest.roster import ERASURES, ROSTER, Enrolment
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Log
from physiostream.monitor.times import BEGINNING, DAY, END, MINUTE, stamp

Clock = Literal["wall", "samples"]

_AHEAD_MS = {"wall": 5 * MINUTE, "samples": 366 * DAY}
"""How far past now a sample may be. An accelerated feed runs ahead of the wall, but no feed leaps a year."""


class AdmissionPolicy:
    """Refuses the samples of erased subjects, of too many subjects, and of times too far ahead."""

    def __init__(self, log: Log, clock: Clock, most_subjects: int) -> None:
        self._log, self._clock, self._most_subjects = log, clock, most_subjects
        self.subject_count = log.subject_count()
        self.roster = {subject: enrolment for subject, _, enrolment in ROSTER.all(log)}
        self._erased = {subject: time for subject, _, time in ERASURES.all(log)}

    def filter(self, samples: list[Sample], newest: dict[str, int], now: int, events: list[Event]) -> list[Sample]:
        """Return those of one subject's ordered samples that may enter, and add a reject for each of the rest.

        `newest` is the time of the subject's newest sample of each signal so far.
        """
        name, is_new = samples[0].subject, not newest
        earliest, latest = BEGINNING, now + _AHEAD_MS[self._clock]
        reason, message = "erased", "this subject was erased; only the roster can bring its id back"
        if name in self._erased:
            earliest = self._erased[name] if name in self.roster else END
        elif is_new and self.subject_count >= self._most_subjects and name not in self.roster:
            earliest, reason, message = END, "too_many_subjects", f"the limit is {self._most_subjects} subjects"
        accepted = samples
        if samples[0].time < earliest or samples[-1].time > latest:
            accepted, reached = [], max(newest.values(), default=BEGINNING)
            for sample in samples:
                if sample.time < earliest:
                    events.append(sample.reject(reason, message))
                elif sample.time > latest and (self._clock == "wall" or sample.time > reached + _AHEAD_MS["samples"]):
                    ahead = f"time {stamp(sample.time)} is too far ahead of now; is the device's clock right?"
                    events.append(sample.reject("time_in_future", ahead))
                else:
                    accepted.append(sample)
                    reached = max(reached, sample.time)
        if accepted and is_new:
            self.subject_count += 1
            if self.roster and name not in self.roster:
                events.append(Notice(name, "unknown_subject", "this id is not on the roster; it is stored"))
        return accepted

    def enrol(self, enrolment: Enrolment, now: int) -> None:
        """Store a subject's roster entry, keeping the time at which it was first enrolled."""
        known = self.roster.get(enrolment.subject)
        self.roster[enrolment.subject] = replace(enrolment, enrolled_at=known.enrolled_at if known else now)
        ROSTER.put(self._log, enrolment.subject, "", self.roster[enrolment.subject])

    def erase(self, name: str, now: int) -> None:
        """Delete a subject from the log, and remember when, so that its resent samples are refused."""
        self.subject_count -= bool(self._log.newest(name))
        self._log.erase(name)
        self.roster.pop(name, None)
        self._erased[name] = now
        ERASURES.put(self._log, name, "", now)
