"""This module holds an alert rule as it is written in the config file."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveInt, StrictBool, model_validator

from physiostream.monitor.events import Severity
from physiostream.monitor.times import MINUTE, parse_duration
from physiostream.monitor.track import Options

Duration = Annotated[int, BeforeValidator(parse_duration)]
DurationOrOff = Annotated[int, BeforeValidator(lambda text: 0 if text is False else _positive_duration(text))]
"""`false` becomes 0."""
Quantity = float | str
"""A number with its unit, such as "70 mg/dL". A bare number serves where the source has no unit."""
Categories = Annotated[
    tuple[str | bool, ...], BeforeValidator(lambda one: [one] if isinstance(one, str | bool) else one)
]

_TESTS = ("below", "above", "rises", "falls", "becomes", "changes", "silent", "stuck", "refused")
URGENT_REPEAT_MS = 10 * MINUTE
"""Two readings of a glucose sensor: soon enough for a severe low, and time enough to answer."""
URGENT_REMIND_MS = 30 * MINUTE
"""A treated low should be over by then."""


class Rule(Options):
    """A rule watches one signal or reading, with one test."""

    on: str = ""
    field: str = "value"
    """Which part of a reading, as a path such as `scores.hunger`."""

    below: Quantity | None = None
    above: Quantity | None = None
    within: Duration | None = None
    """With `below` or `above`, test the forecast's points up to this far ahead."""
    rises: Quantity | None = None
    falls: Quantity | None = None
    per: Duration | None = None
    becomes: Categories | None = None
    """Fire while a category or flag is one of these."""
    changes: bool = False
    """Fire when a category differs from the one before."""
    silent: StrictBool | Duration = False
    """Fire when a stream stops: for its signal's freshness limit, or for this long."""
    stuck: Duration | None = None
    """Fire when a device has repeated one value for longer than this."""
    refused: PositiveInt | None = None
    """Fire when this many samples in a row have been refused."""

    clear: Quantity | None = None
    """A firing alert resolves only past this level, so a value that hovers gives one alert."""
    urgent: Quantity | None = None
    """Past this level the severity is `urgent`, and `hold` does not apply."""
    hold: Duration = 0
    clear_hold: Duration = 0
    severity: Severity = "warning"
    repeat: DurationOrOff | None = None
    """Send it again this often, until it is acknowledged. By default only an urgent alert repeats."""
    remind: DurationOrOff | None = None
    """Send it again if it lasts this long after it was acknowledged. By default only an urgent alert is."""
    escalate: Duration | None = None
    """Raise its severity one step, if it goes unacknowledged this long."""
    message: str = ""
    """What happened, without a measured value: mail and chat may show it."""
    enabled: bool = True
    subjects: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies defaults)
    groups: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Keys to override, for a subject or for a group of the roster."""

    @property
    def sign(self) -> float:
        """-1 if lower values are worse, and 1 if higher ones are."""
        return -1.0 if self.below is not None or self.falls is not None else 1.0

    def repeat_ms(self, severity: Severity) -> int:
        """Return how often an unanswered alert is sent again, or 0 for never."""
        return URGENT_REPEAT_MS * (severity == "urgent") if self.repeat is None else self.repeat

    def remind_ms(self, severity: Severity) -> int:
        """Return how long an acknowledgement holds, or 0 if it holds until the alert ends."""
        return URGENT_REMIND_MS * (severity == "urgent") if self.remind is None else self.remind

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        tests = [key for key in _TESTS if getattr(self, key) is not None and getattr(self, key) is not False]
        if len(tests) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_TESTS)}, and has {' and '.join(tests) or 'none'}")
        if (self.per is None) == (tests[0] in ("rises", "falls")) or self.per == 0:
            raise ValueError('`rises` and `falls` go with `per`, as in falls = "30 mg/dL", per = "15 min"')
        if self.within is not None and tests[0] not in ("below", "above"):
            raise ValueError("`within` goes with `below` or `above`")
        durations = self.escalate, self.silent, self.stuck
        if any(duration == 0 and duration is not False for duration in durations):
            raise ValueError("`escalate`, `silent` and `stuck` must be longer than 0 s")
        if tests[0] in ("becomes", "changes", "silent", "stuck", "refused") and (self.clear, self.urgent) != (
            None,
            None,
        ):
            raise ValueError(f"`clear` and `urgent` are levels, and `{tests[0]}` has none")
        if self.silent and (self.hold or self.clear_hold):
            raise ValueError('`silent` has no hold; give it a duration, as in silent = "1 h"')
        return self


def _positive_duration(text: str) -> int:
    if not (duration := parse_duration(text)):
        raise ValueError("must be longer than 0 s; write false to turn it off")
    return duration
