"""This module holds an alert rule as it is written in the config file."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, StrictBool, model_validator

from physiostream.monitor.events import Severity
from physiostream.monitor.times import parse_duration
from physiostream.monitor.track import Options

Duration = Annotated[int, BeforeValidator(parse_duration)]
Quantity = float | str
"""A number with its unit, such as "70 mg/dL". A bare number serves where the source has no unit."""
Categories = Annotated[
    tuple[str | bool, ...], BeforeValidator(lambda one: [one] if isinstance(one, str | bool) else one)
]

_TESTS = ("below", "above", "rises", "falls", "becomes", "changes", "silent")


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

    clear: Quantity | None = None
    """A firing alert resolves only past this level, so a value that hovers gives one alert."""
    urgent: Quantity | None = None
    """Past this level the severity is `urgent`, and `hold` does not apply."""
    hold: Duration = 0
    clear_hold: Duration = 0
    severity: Severity = "warning"
    repeat: Duration | None = None
    """Send it again this often, until it is acknowledged."""
    escalate: Duration | None = None
    """Raise its severity one step, if it goes unacknowledged this long."""
    message: str = ""
    """What happened, without a measured value: mail and chat may show it."""
    enabled: bool = True
    subjects: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies defaults)
    groups: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Keys to override, for a subject or for a group of the roster."""

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        tests = [key for key in _TESTS if getattr(self, key) is not None and getattr(self, key) is not False]
        if len(tests) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_TESTS)}, and has {' and '.join(tests) or 'none'}")
        if (self.per is None) == (tests[0] in ("rises", "falls")) or self.per == 0:
            raise ValueError('`rises` and `falls` go with `per`, as in falls = "30 mg/dL", per = "15 min"')
        if self.within is not None and tests[0] not in ("below", "above"):
            raise ValueError("`within` goes with `below` or `above`")
        if self.repeat == 0 or self.escalate == 0 or (tests[0] == "silent" and not self.silent):
            raise ValueError("`repeat`, `escalate` and `silent` must be longer than 0 s")
        if tests[0] in ("becomes", "changes", "silent") and (self.clear, self.urgent) != (None, None):
            raise ValueError(f"`clear` and `urgent` are levels, and `{tests[0]}` has none")
        if self.silent and (self.hold or self.clear_hold):
            raise ValueError('`silent` has no hold; give it a duration, as in silent = "1 h"')
        return self
