"""Detect a lasting decline against a person's own baseline, from one summary for each session. Higher is better."""

from dataclasses import dataclass
from math import dist, nan, sqrt
from statistics import fmean, median
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, State

FEWEST_BASELINE, FULL_BASELINE, RECENT = 5, 30, 14
"""These count sessions. The baseline is the first ones and does not slide, so that a slow decline adds up."""
_UNDER_TEST = 3  # a baseline that is still growing leaves out the newest sessions

# These three are in standard deviations of the baseline. One session adds at most 2, so it never reaches 3.
_TOLERANCE, _CLIP, _THRESHOLD = 1.0, 3.0, 3.0
_MAD_TO_SD = 1.4826  # a normal distribution's standard deviation over its median absolute deviation
_NEARLY = 0.95  # part of a session is noisy, so it is judged once it is nearly as long as the one before

SESSION, SIZE, SUMMARY, PROGRESS_COLUMNS = range(4)
"""These are the columns of the `progress` that `DeclineDetector.follow` takes."""

# These field names are in the tracks' fingerprints, so they cannot be renamed.
DECLINE = np.dtype(
    [
        ("summaries", "f8", FULL_BASELINE + RECENT),  # one for each session, oldest first
        ("count", "i8"),  # of the summaries in use
        ("session", "f8"),  # the present one
        ("size", "f8"),  # its size so far
        ("usual_size", "f8"),  # the size of the one before
        ("baseline", "f8"),
        ("spread", "f8"),  # the baseline's standard deviation
        ("declined_for", "i8"),  # in sessions; 0 if there is no decline
    ]
)


@dataclass(frozen=True)
class DeclineDetector:
    """Detect that a person's sessions have become worse than their baseline, and stayed so.

    It runs river's Page-Hinkley test afresh over a bounded history, so that the state is plain numbers. A decline ends
    when two sessions in a row are back at the baseline, or after `RECENT` sessions. Those then become the baseline, so
    that a further decline shows. A lasting improvement becomes the baseline too.

    Here ten sessions score 8, and three more score 5. One bad session is not enough:

    >>> progress = np.column_stack([np.arange(1, 14), np.ones(13), [8.0] * 10 + [5.0] * 3])
    >>> verdicts = np.empty((13, 2))
    >>> DeclineDetector(least_spread=0.5).follow(np.zeros(1, DECLINE), progress, verdicts)
    >>> verdicts[-4:].tolist()
    [[8.0, 0.0], [8.0, 0.0], [8.0, 1.0], [8.0, 1.0]]
    """

    least_spread: float
    """A baseline's standard deviation is at least this, because a few sessions can agree closely by chance."""

    def follow(self, state: State, progress: Floats, verdicts: Floats) -> None:
        """Advance `state`, which is one `DECLINE` record, and fill in a row of `verdicts` for each row of `progress`.

        A row of `progress` describes one sample: its `SESSION`, as any number but 0, then that session's `SIZE` and
        `SUMMARY` so far. A summary of NaN says nothing. A verdict is the baseline, in the summary's unit, then 1 for a
        decline or else 0. Both are NaN for the first five sessions.
        """
        person, done, verdict = state[0], 0, _verdict(state[0])
        for index in np.isfinite(progress[:, SUMMARY]).nonzero()[0].tolist():
            if self._observe(person, *progress[index].tolist()):
                verdicts[done:index], verdict, done = verdict, _verdict(person), index
        verdicts[done:] = verdict

    def _observe(self, person: Any, session: float, size: float, summary: float) -> bool:
        """Record a session's summary so far, and return whether the verdict may have changed."""
        if is_new := session != person["session"]:
            _judge(person)  # in case the last session was too short to be judged in its time
            self._open_session(person)
            person["session"], person["usual_size"] = session, person["size"]
        person["summaries"][person["count"] - 1], person["size"] = summary, size
        return bool((size >= _NEARLY * person["usual_size"] and _judge(person)) or is_new)

    def _open_session(self, person: Any) -> None:
        """Make room for a new session, after ending a decline or renewing the baseline if that is due."""
        history = person["summaries"][: person["count"]].tolist()
        margin = _TOLERANCE * person["spread"]
        if person["declined_for"] >= RECENT:
            history, person["declined_for"] = history[-RECENT:], 0
        elif person["declined_for"] and min(history[-2:]) >= person["baseline"] - margin:
            history, person["declined_for"] = history[: _baseline_size(len(history) - person["declined_for"])], 0
        elif person["declined_for"]:
            person["declined_for"] += 1
        if len(history) == FULL_BASELINE + RECENT:
            improved = median(history[-RECENT:]) > person["baseline"] + 2 * margin
            history = history[-RECENT:] if improved else history[:FULL_BASELINE] + history[FULL_BASELINE + 1 :]
        person["summaries"][: len(history)] = history
        person["count"] = len(history) + 1
        if len(history) >= FEWEST_BASELINE and not person["declined_for"]:
            person["baseline"], person["spread"] = self._describe(history[: _baseline_size(len(history) + 1)])

    def _describe(self, baseline: list[float]) -> tuple[float, float]:
        """Return the baseline's mean and standard deviation, leaving out sessions that are outliers."""
        middle = median(baseline)
        half_width = _CLIP * max(self.least_spread, _MAD_TO_SD * median([abs(one - middle) for one in baseline]))
        usual = [one for one in baseline if abs(one - middle) <= half_width]
        mean = fmean(usual)
        return mean, max(self.least_spread, dist(usual, [mean] * len(usual)) / sqrt(len(usual) - 1))


def _baseline_size(sessions: int) -> int:
    return min(max(sessions - _UNDER_TEST, FEWEST_BASELINE), FULL_BASELINE)


def _verdict(person: Any) -> tuple[float, float]:
    return (person["baseline"], min(person["declined_for"], 1)) if person["count"] > FEWEST_BASELINE else (nan, nan)


def _judge(person: Any) -> bool:
    """Mark a decline if one begins with this session, and return whether it does."""
    if begins := person["count"] > FEWEST_BASELINE and not person["declined_for"] and _has_declined(person):
        person["declined_for"] = 1
    return bool(begins)


def drift_test() -> Any:
    """Return a new Page-Hinkley test for a fall, in units of the baseline's standard deviation."""
    from river.drift import PageHinkley  # over a second to import, which a replay without a decline can skip

    return PageHinkley(min_instances=1, delta=_TOLERANCE, threshold=_THRESHOLD, alpha=1.0, mode="down")


def _has_declined(person: Any) -> bool:
    """Return whether the last two sessions are both low, and the recent ones fail the drift test."""
    count, summaries, level, spread = int(person["count"]), person["summaries"], person["baseline"], person["spread"]
    if max(summaries[count - 1], summaries[count - 2]) >= level - _TOLERANCE * spread:
        return False
    test = drift_test()
    recent = (summaries[_baseline_size(count) : count] - level) / spread
    # The test compares with the mean of all that it has seen, so the baseline goes first.
    for deviation in [0.0] * FULL_BASELINE + recent.clip(-_CLIP, _CLIP).tolist():
        test.update(deviation)
        if test.drift_detected:
            return True
    return False
