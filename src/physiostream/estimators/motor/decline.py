"""Lasting decline against a person's own baseline, from one summary for each session. Higher is better."""

from dataclasses import dataclass
from math import dist, nan, sqrt
from statistics import fmean, median
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, State

FEWEST_BASELINE, FULL_BASELINE, RECENT = 5, 30, 14
"""Numbers of sessions. The baseline is the first ones and does not slide, so that a slow decline adds up."""
_UNDER_TEST = 3  # a baseline that is still growing leaves out the newest sessions

# These three are in standard deviations of the baseline. One session adds at most 2, so it never reaches 3.
_TOLERANCE, _CLIP, _THRESHOLD = 1.0, 3.0, 3.0
_MAD_TO_SD = 1.4826
_NEARLY = 0.95  # part of a session is noisy, so it is judged once it is nearly as long as the one before

DECLINE = np.dtype(
    [
        ("summaries", "f8", FULL_BASELINE + RECENT),
        ("count", "i8"),
        ("session", "f8"),
        ("size", "f8"),
        ("usual_size", "f8"),
        ("baseline", "f8"),
        ("spread", "f8"),
        ("declined_for", "i8"),
    ]
)


@dataclass(frozen=True)
class DeclineDetector:
    """river's Page-Hinkley test, run afresh over a bounded history, so that the state is plain numbers.

    A decline ends when two sessions in a row are back at the baseline, or after `RECENT` sessions. Those then become
    the baseline, so that a further decline shows. A lasting improvement becomes the baseline too.
    """

    least_spread: float
    """The smallest standard deviation that a baseline is given. A few sessions can agree closely by chance."""

    def follow(self, state: State, progress: Floats, verdicts: Floats) -> None:
        """Fill in each sample's row of `verdicts`: the baseline and whether there is a decline, or NaN for both.

        `state` is one `DECLINE` record. A row of `progress` has the sample's session, as any number but 0, then that
        session's size and summary so far. A summary of NaN says nothing.
        """
        person, done, verdict = state[0], 0, _verdict(state[0])
        for index in np.isfinite(progress[:, 2]).nonzero()[0].tolist():
            if self._observe(person, *progress[index].tolist()):
                verdicts[done:index], verdict, done = verdict, _verdict(person), index
        verdicts[done:] = verdict

    def _observe(self, person: Any, session: float, size: float, summary: float) -> bool:
        """Give whether the verdict may have changed."""
        if is_new := session != person["session"]:
            _judge(person)  # in case the last session was too short to be judged in its time
            self._open_session(person)
            person["session"], person["usual_size"] = session, person["size"]
        person["summaries"][person["count"] - 1], person["size"] = summary, size
        return bool((size >= _NEARLY * person["usual_size"] and _judge(person)) or is_new)

    def _open_session(self, person: Any) -> None:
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
        """The mean and standard deviation, without the odd sessions."""
        middle = median(baseline)
        reach = _CLIP * max(self.least_spread, _MAD_TO_SD * median([abs(one - middle) for one in baseline]))
        usual = [one for one in baseline if abs(one - middle) <= reach]
        mean = fmean(usual)
        return mean, max(self.least_spread, dist(usual, [mean] * len(usual)) / sqrt(len(usual) - 1))


def _baseline_size(sessions: int) -> int:
    return min(max(sessions - _UNDER_TEST, FEWEST_BASELINE), FULL_BASELINE)


def _verdict(person: Any) -> tuple[float, float]:
    return (person["baseline"], min(person["declined_for"], 1)) if person["count"] > FEWEST_BASELINE else (nan, nan)


def _judge(person: Any) -> bool:
    """Give whether a decline begins."""
    if begins := person["count"] > FEWEST_BASELINE and not person["declined_for"] and _has_declined(person):
        person["declined_for"] = 1
    return bool(begins)


def drift_test() -> Any:
    from river.drift import PageHinkley  # over a second to import, which a replay without a decline can skip

    return PageHinkley(min_instances=1, delta=_TOLERANCE, threshold=_THRESHOLD, alpha=1.0, mode="down")


def _has_declined(person: Any) -> bool:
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
