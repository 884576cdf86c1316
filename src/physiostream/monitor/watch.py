"""A rule applied to rows of readings. Its state depends only on the rows, so a rebuild corrects alert history too."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field

from physiostream.estimators.kernel import Floats, Ints, kernel
from physiostream.monitor.events import Severity
from physiostream.monitor.lifecycle import LIFECYCLE, Phase, Trigger
from physiostream.monitor.readings import QUALITY, SAMPLE_TIME, ReadingKind
from physiostream.monitor.rules import Quantity, Rule
from physiostream.monitor.signals import SIGNALS
from physiostream.monitor.times import MINUTE
from physiostream.monitor.units import spelling

CENSORED_BY = 1e-9
"""A censored value is moved this far, so that "<70" is below a threshold of 70."""
_LONGEST_GAP = 4
"""Times the freshness limit. A breach after a longer gap is a new episode, which an old acknowledgement cannot hide."""


class Condition(Struct, gc=False):
    """Where one subject stands with one rule. While it is resolved, `time` and `score` may be out of date."""

    phase: Phase = Phase.RESOLVED
    since: int = 0
    severity: Severity = "info"
    clear_since: int | None = None
    time: int = 0
    score: float = math.nan
    trail: list[tuple[int, float]] = field(default_factory=list)
    """Earlier values, for the rules that compare with them."""


class Change(Struct, frozen=True, gc=False):
    firing: bool
    time: int
    since: int
    severity: Severity
    value: float | None = None
    detail: str = ""
    """The value in words."""


class Watch:
    """Every test becomes a score that breaches above `threshold`, so that one state machine serves them all."""

    def __init__(self, name: str, rule: Rule, kind: ReadingKind, fresh_ms: int) -> None:
        self.name, self.rule, self.kind, self.fresh_ms = name, rule, kind, fresh_ms
        paths = self._forecast_paths(rule.within) if rule.within is not None else [rule.field]
        if paths[0] not in kind.columns:
            raise ValueError(f"field: {kind.name} has no {rule.field!r}; it has {', '.join(kind.columns)}")
        self._columns = np.array([kind.columns[path][0] for path in paths], np.int64)
        self._column = kind.columns[paths[0]][1]
        self._sign = -1.0 if rule.below is not None or rule.falls is not None else 1.0
        self._is_level = rule.below is not None or rule.above is not None
        self._wanted = None if rule.becomes is None else {self._option(option) for option in rule.becomes}
        self._names_category = self._column.column == "label" and len(rule.becomes or ()) != 1  # else the rule says it
        self.threshold, self._clear, self._urgent = self._levels()

    def follow(self, condition: Condition, rows: Floats, *, thorough: bool) -> list[Change]:
        """Advance `condition` over `rows`. Unless `thorough`, rows that cannot start an alert are passed over."""
        signed, peak = _signed(rows, self._columns, self._sign)
        if self._is_level and peak <= self.threshold and condition.phase is Phase.RESOLVED and not thorough:
            return []
        changes: list[Change] = []
        for time, value in zip(rows[:, SAMPLE_TIME].astype(np.int64).tolist(), signed.tolist(), strict=True):
            if condition.phase is Phase.PENDING and (value != value or time - condition.time > self.fresh_ms):
                _step(condition, Trigger.CLEAR)  # a hold counts only while there is something to see
            if value == value:
                if condition.phase is Phase.FIRING and time - condition.time > _LONGEST_GAP * self.fresh_ms:
                    _step(condition, Trigger.CLEAR)
                    changes.append(Change(False, time, condition.since, condition.severity, None, "after a long gap"))
                condition.time, condition.score = time, self._score(condition, time, value)
                if condition.score > self.threshold or condition.phase is not Phase.RESOLVED:
                    changes += self._advance(condition)
        return changes

    def is_breaching(self, condition: Condition) -> bool:
        """It is firing, and its newest value is past the threshold, not merely short of the clear level."""
        return condition.phase is Phase.FIRING and condition.score > self.threshold

    def standing(self, condition: Condition) -> Change:
        """`condition` as it is at its newest row."""
        firing = condition.phase is Phase.FIRING
        if (self._is_level or self.rule.per is not None) and not math.isnan(condition.score):
            value = round(condition.score * self._sign, 4)
            digits = ".3g" if abs(value) < 100 else ".0f"
            nudge = (condition.score * self._sign - value) / CENSORED_BY
            side = "<" if -1.1 < nudge < -0.9 else ">" if 0.9 < nudge < 1.1 else ""
            detail = f"{side}{value:{'' if self._is_level else '+'}{digits}} {self._column.unit}".strip()
            return Change(firing, condition.time, condition.since, condition.severity, value, detail)
        cell = condition.trail[-1][1] if condition.trail else math.nan
        detail = self._column.options[int(cell)] if self._names_category and cell == cell else ""
        return Change(firing, condition.time, condition.since, condition.severity, None, detail)

    def _score(self, condition: Condition, time: int, value: float) -> float:
        trail = condition.trail
        if self._is_level:
            return value
        if self.rule.per is None:
            before = trail[-1][1] if trail else value
            trail[:] = [(time, value)]
            return float(value != before if self._wanted is None else value in self._wanted)
        while trail and time - trail[0][0] > 1.05 * self.rule.per:  # sensors' intervals jitter
            del trail[0]
        gain = value - trail[0][1] if trail else 0.0
        while trail and trail[-1][1] >= value:  # keeps the window's lowest value first
            trail.pop()
        trail.append((time, value))
        return gain

    def _advance(self, condition: Condition) -> Iterator[Change]:
        time, score = condition.time, condition.score
        if condition.phase is Phase.FIRING:
            if score > self._clear and not self.rule.changes:
                condition.clear_since = None
                if score > self._urgent and condition.severity != "urgent" and _step(condition, Trigger.WORSEN):
                    condition.severity = "urgent"
                    yield self.standing(condition)
                return
            condition.clear_since = condition.clear_since or time
            if time - condition.clear_since >= self.rule.clear_hold and _step(condition, Trigger.CLEAR):
                yield self.standing(condition)
        if condition.phase is Phase.FIRING:
            return
        if score <= self.threshold:
            _step(condition, Trigger.CLEAR)
            return
        if condition.phase is Phase.RESOLVED:
            condition.since = time
        _step(condition, Trigger.BREACH)
        if (score > self._urgent or time - condition.since >= self.rule.hold) and _step(condition, Trigger.FIRE):
            condition.severity = "urgent" if score > self._urgent else self.rule.severity
            condition.clear_since = None
            yield self.standing(condition)

    def _levels(self) -> tuple[float, float, float]:
        rule = self.rule
        test = next((key for key in ("below", "above", "rises", "falls") if getattr(rule, key) is not None), None)
        if test is None:
            return 0.5, 0.5, math.inf
        if self._column.column != "number":
            raise ValueError(f"{test}: {rule.field} is not a number; use `becomes` or `changes`")
        sign = self._sign if self._is_level else 1.0
        threshold = sign * self._amount(test, getattr(rule, test))
        clear = threshold if rule.clear is None else sign * self._amount("clear", rule.clear)
        urgent = math.inf if rule.urgent is None else sign * self._amount("urgent", rule.urgent)
        if threshold < 0 and not self._is_level:
            raise ValueError(f"{test}: is the size of the change, without a minus sign")
        if clear > threshold:
            raise ValueError(f"clear: {rule.clear} must lie on the safe side of `{test}`, {getattr(rule, test)}")
        if urgent < threshold:
            raise ValueError(f"urgent: {rule.urgent} must lie beyond `{test}`, {getattr(rule, test)}")
        return threshold, clear, urgent

    def _amount(self, key: str, quantity: Quantity) -> float:
        unit = self._column.unit
        digits, _, written_unit = str(quantity).strip().partition(" ")
        signal = SIGNALS.get(self.kind.name.removesuffix("_forecast"))
        factor = 1.0 if spelling(written_unit) == spelling(unit) else None
        if factor is None and signal is not None and signal.unit == unit:
            factor = signal.factor(written_unit)
        try:
            amount = float(digits) * (factor or math.nan)
        except ValueError:
            amount = math.nan
        if not math.isfinite(amount):
            wanted = f'a number and its unit, such as "10 {unit}"' if unit else "a number without a unit"
            raise ValueError(f"{key}: {quantity!r} is not {wanted}")
        return amount

    def _option(self, option: str | bool) -> float:
        options = (False, True) if self._column.column == "flag" else self._column.options
        if option not in options or self._column.column == "labels":
            raise ValueError(f"becomes: {option!r} is not a category of {self.rule.field}: {options}")
        return float(options.index(option))

    def _forecast_paths(self, within: int) -> list[str]:
        field = self.rule.field
        points = enumerate(self.kind.fields.get("points", []))
        paths = [f"points.{index}.{field}" for index, point in points if point["minutes"] * MINUTE <= within]
        if not paths:
            raise ValueError(f"within: {self.kind.name} has no forecast that near")
        return paths


def _step(condition: Condition, trigger: Trigger) -> bool:
    condition.phase, tell = LIFECYCLE.get((condition.phase, trigger), (condition.phase, False))
    return tell


@kernel
def _signed(rows: Floats, columns: Ints, sign: float) -> tuple[Floats, float]:
    """Each row's largest `sign * value`, or NaN unless its quality is ok; and the largest of those."""
    signed, peak = np.empty(len(rows)), -np.inf
    for i in range(len(rows)):
        signed[i] = np.nan
        if rows[i, QUALITY] == 0:
            for column in columns:
                value = sign * rows[i, column]
                if value > signed[i] or signed[i] != signed[i]:
                    signed[i] = value
            if signed[i] > peak:
                peak = signed[i]
    return signed, peak
