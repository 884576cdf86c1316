"""An evaluator applies a rule to rows of readings. It depends only on the rows, so a rebuild corrects alerts too."""

import math
import re

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from physiostream.estimators.kernel import Floats, State
from physiostream.monitor.alerts import kernels
from physiostream.monitor.alerts.lifecycle import LIFECYCLE, Phase, Trigger
from physiostream.monitor.alerts.rules import Quantity, Rule
from physiostream.monitor.alerts.transitions import AlertFormat, AlertKey, Transition
from physiostream.monitor.events import SEVERITIES
from physiostream.monitor.readings import QUALITY, SAMPLE_TIME, ReadingKind
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.samples.units import spelling
from physiostream.monitor.times import MINUTE

RateWindow = list[tuple[float, float]]
"""Earlier times and values, for a rate."""

_NEXT_PHASE = [
    [kernels.PHASES.index(LIFECYCLE.get((phase, trigger), (phase,))[0]) for trigger in map(Trigger, kernels.TRIGGERS)]
    for phase in map(Phase, kernels.PHASES)
]
_UNSEEN = np.zeros(1, kernels.RULE_STATE)
_UNSEEN[["score", "value", "fired_since", "worst"]] = math.nan
_MOST_CATEGORIES = 63


class RuleState(Struct, gc=False):
    """Holds where one subject stands with one rule."""

    record: State
    window: RateWindow

    @classmethod
    def restored(cls, saved: bytes = b"", window: RateWindow | None = None) -> "RuleState":
        """Make a state from a checkpoint's parts, or by default that of a subject who has sent nothing."""
        whole = saved + _UNSEEN.tobytes()[len(saved) :]  # an older checkpoint lacks the last fields
        return cls(np.frombuffer(whole, kernels.RULE_STATE).copy(), window or [])

    def summary(self) -> tuple[int, int, float, float, float, float]:
        """Return its phase and severity, the time, score and value of its newest row, and its episode's start."""
        return self.record.item(0)[:6]  # type: ignore[no-any-return]


class RuleEvaluator:
    """Holds one rule, compiled for the reading that it is on. One object serves every subject with that rule."""

    def __init__(self, name: str, rule: Rule, kind: ReadingKind, fresh_ms: int) -> None:
        self.name, self.rule, self.kind, self.fresh_ms = name, rule, kind, fresh_ms
        paths = self._paths() if rule.within is None else self._forecast_paths(rule.within)
        if paths[0] not in kind.columns:
            fields = dict.fromkeys(map(_field_of, kind.columns))
            raise ValueError(f"field: {kind.name} has no {rule.field!r}; it has {', '.join(fields)}")
        self._columns = np.array([kind.columns[path][0] for path in paths], np.int64)
        self._column = kind.columns[paths[0]][1]
        self._sign = rule.sign
        self._is_level = rule.below is not None or rule.above is not None
        self._threshold, clear, self._urgent = self._levels()
        scoring = kernels.CHANGES if rule.changes else kernels.AMOUNT if rule.becomes is None else kernels.BECOMES
        wanted = sum({1 << self._option(option) for option in rule.becomes or ()})
        limits = self._sign, self._threshold, clear, self._urgent, rule.hold, rule.clear_hold, fresh_ms
        steadies = scoring == kernels.AMOUNT and rule.clear is not None and "clear_hold" not in rule.model_fields_set
        severity = SEVERITIES.index(rule.severity)
        self._test = np.array([(*limits, scoring, severity, steadies, wanted, _NEXT_PHASE)], kernels.TEST)
        self.state_key = repr((name, kind.name, rule.field, scoring, self._sign, rule.per))
        """The key of its saved states. They outlast a change of its levels, but not of what it measures."""
        self.alert_format = AlertFormat(
            name,
            kind.name,
            rule.message,
            "level" if self._is_level else "rate" if rule.per else "category",
            self._column.unit,
            self._column.options if self._column.column == "label" and len(rule.becomes or ()) != 1 else (),
        )

    def alert_key(self, subject: str) -> AlertKey:
        """Return the key of this rule's alert for a subject."""
        return AlertKey(subject, self.name, self.kind.name, self.rule)

    def evaluate(self, rule_state: RuleState, rows: Floats) -> Floats | None:
        """Advance `rule_state` over `rows`, and return rows of `TRANSITION`, or None if all is quiet."""
        if self.rule.per:
            rows = self._rates(rule_state.window, rows, self.rule.per)
        return kernels.evaluate(rule_state.record, self._test, self._columns, rows)

    def is_breaching(self, rule_state: RuleState) -> bool:
        """Return whether it fires with its newest value past the threshold, and not only short of clearing."""
        phase, _, _, score, _, _ = rule_state.summary()
        return phase == kernels.FIRING and score > self._threshold

    def is_urgent(self, rule_state: RuleState) -> bool:
        """Return whether its newest value is urgent, and not only an earlier one of the episode."""
        _, _, _, score, _, _ = rule_state.summary()
        return self.is_breaching(rule_state) and (score > self._urgent or self.rule.severity == "urgent")

    def current(self, rule_state: RuleState) -> Transition:
        """Return `rule_state` as a transition at its newest row."""
        kernels.describe(rule_state.record, rows := np.empty((1, kernels.WIDTH)), 0)
        return replace(self.transition(rows[0].tolist()), relapsed_at=int(rule_state.record["relapsed_at"][0]))

    def transition(self, row: list[float]) -> Transition:
        """Return the transition in one of the kernel's rows, with its episode's worst value if that is urgent."""
        transition = self.alert_format.transition(row)
        if transition.severity != "urgent":
            return transition
        worst_row = [
            row[kernels.WORST_TIME],
            *row[QUALITY : kernels.SEVERITY + 1],
            *row[kernels.WORST_VALUE : kernels.WORST_TIME],
            0,
        ]
        return replace(transition, worst=self.alert_format.transition(worst_row))

    def _rates(self, window: RateWindow, rows: Floats, per_ms: int) -> Floats:
        """Return `rows` with each value replaced by its furthest move within `per_ms`."""
        moves = []
        for time, quality, value in rows[:, [SAMPLE_TIME, QUALITY, self._columns[0]]].tolist():
            if quality or math.isnan(value):
                moves.append(math.nan)
                continue
            while window and time - window[0][0] > 1.05 * per_ms:  # sensors' intervals jitter
                del window[0]
            moves.append(value - window[0][1] if window else 0.0)
            # This keeps the window's furthest value first.
            while window and self._sign * window[-1][1] >= self._sign * value:
                window.pop()
            window.append((time, value))
        rows = rows.copy()
        rows[:, self._columns] = np.reshape(moves, (-1, 1))
        return rows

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

    def _option(self, option: str | bool) -> int:
        options = (False, True) if self._column.column == "flag" else self._column.options[:_MOST_CATEGORIES]
        if option not in options or self._column.column == "labels":
            raise ValueError(f"becomes: {option!r} is not a category of {self.rule.field}: {options}")
        return options.index(option)

    def _paths(self) -> list[str]:
        """Return the columns of the rule's field. If it is a list of numbers, the worst of them counts."""
        return [path for path in self.kind.columns if _field_of(path) == self.rule.field] or [self.rule.field]

    def _forecast_paths(self, within: int) -> list[str]:
        field = self.rule.field
        points = enumerate(self.kind.fields.get("points", []))
        paths = [f"points.{index}.{field}" for index, point in points if point["minutes"] * MINUTE <= within]
        if not paths:
            raise ValueError(f"within: {self.kind.name} has no forecast that near")
        return paths


def _field_of(path: str) -> str:
    return re.sub(r"\.\d+$", "", path)
