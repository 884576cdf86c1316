"""The admission policy says who may send, and for which times."""

from typing import Literal

from msgspec.structs import replace

from physiostream.monitor.events import Event, Notice
from physiostream.monitor.ingest.roster import ERASURES, ROSTER, Enrolment
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.wrong_clocks import FURTHEST_MS, TOLERANCE_MS
from physiostream.monitor.times import BEGINNING, DAY, END, stamp

Clock = Literal["wall", "samples"]

_LONGEST_LEAP_MS = 366 * DAY
"""On the samples' clock, an accelerated feed runs ahead of the wall. But no feed leaps a year."""


class AdmissionPolicy:
    """Refuses the samples of erased subjects, of too many subjects, and of times too far ahead."""

    def __init__(self, log: Log, clock: Clock, most_subjects: int) -> None:
        self._log, self._clock, self._most_subjects = log, clock, most_subjects
        self.subject_count = log.subject_count()
        self.roster = {subject: enrolment for subject, _, enrolment in ROSTER.all(log)}
        self._erased = {subject: time for subject, _, time in ERASURES.all(log)}

    def filter(
        self, samples: list[Sample], newest: dict[str, int], now: int, is_live: bool, events: list[Event]
    ) -> list[Sample]:
        """Return those of one subject's ordered samples that may enter, and add a reject for each of the rest.

        `newest` is the time of the subject's newest sample of each signal so far. A live sample from a clock that is
        ahead is kept, since it would not come again. One in a file is refused, since the file's zone is likely wrong.
        """
        name, is_new = samples[0].subject, not newest
        ahead_ms = _LONGEST_LEAP_MS if self._clock == "samples" else FURTHEST_MS if is_live else TOLERANCE_MS
        earliest, latest = BEGINNING, now + ahead_ms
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
                elif sample.time > latest and (self._clock == "wall" or sample.time > reached + _LONGEST_LEAP_MS):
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

    def is_barred(self, subject: str) -> bool:
        """Return whether a subject was erased and has not been enrolled again, so that nothing of it may be kept."""
        return subject in self._erased and subject not in self.roster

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
