import re

import numpy as np
import pytest
from timeline import Timeline, at, glucose

from physiostream.monitor.alerts.evaluator import RuleEvaluator, RuleState
from physiostream.monitor.alerts.lifecycle import LIFECYCLE, Phase
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.readings import ReadingKind, label, number
from physiostream.monitor.times import stamp, to_datetime


def changes(line, rule="mine"):
    """Each as its state and its minute."""
    minutes = {stamp(at(minute)): minute for minute in range(3000)}
    return [(alert["state"], minutes[alert["time"]]) for alert in line.told("alert", rule=rule)]


def run(rule, values):
    line = Timeline(f"[rules.mine]\n{rule}")
    line.stream(values)
    return line


def test_a_breach_fires_after_its_hold_and_resolves_at_its_clear_level():
    rule = 'on = "glucose"\nabove = "10 mmol/L"\nclear = "9 mmol/L"\nhold = "10 min"'
    line = run(rule, [190, 190, 170, 190, 190, 190, 170, 160])
    assert changes(line) == [("firing", 25), ("resolved", 35)]
    firing, resolved = line.told("alert", rule="mine")
    assert firing["episode"] == resolved["episode"] and firing["id"] != resolved["id"]
    assert firing["since"] == stamp(at(15))


def test_a_gap_does_not_count_as_holding():
    line = run('on = "glucose"\nabove = "180 mg/dL"\nhold = "10 min"', [190])
    line.stream([190, 190, 190], start=600)
    assert changes(line) == [("firing", 610)]


def test_clearing_can_have_a_hold_too():
    line = run('on = "glucose"\nabove = "180 mg/dL"\nclear_hold = "10 min"', [190, 100, 190, 100, 100, 100])
    assert changes(line) == [("firing", 0), ("resolved", 25)]


def test_rate_of_change():
    line = run('on = "glucose"\nfalls = "30 mg/dL"\nper = "15 min"', [200, 191, 182, 173, 164, 140, 140, 140])
    assert changes(line) == [("firing", 25), ("resolved", 35)]
    assert line.told("alert", rule="mine")[0]["value"] == -42


def test_a_forecast_crossing_fires_on_the_points_within_reach():
    line = run('on = "glucose_forecast"\nabove = "200 mg/dL"\nwithin = "30 min"', range(100, 200, 8))
    trusted = line.told("reading", name="glucose_forecast", quality="ok")
    first = next(one for one in trusted if any(point["value"] > 200 for point in one["points"][:2]))
    assert [alert["time"] for alert in line.told("alert", rule="mine")] == [first["time"]]


def test_each_change_of_category_is_an_episode():
    kind = ReadingKind("risk", {"category": label("low", "medium", "high")})
    evaluator = RuleEvaluator("mine", Rule(on="risk", field="category", changes=True), kind, fresh_ms=1000)
    rows = np.zeros((5, kind.width))
    rows[:, 0], rows[:, kind.columns["category"][0]] = range(1, 6), [0, 0, 1, 2, 2]
    changes = map(evaluator.alert_format.transition, evaluator.evaluate(RuleState.restored(), rows).tolist())
    found = [(one.firing, one.time, one.detail) for one in changes]
    assert found == [(True, 3, "medium"), (False, 4, "high"), (True, 4, "high"), (False, 5, "high")]


def test_episodes_that_begin_at_one_time_have_ids_of_their_own():
    kind = ReadingKind("risk", {"value": number()})
    evaluator = RuleEvaluator("mine", Rule(on="risk", above=1), kind, fresh_ms=1000)
    rows = np.array([(5, 0, 2), (5, 0, 0), (5, 0, 2), (6, 0, 0), (7, 0, 2)], float)
    alerts = evaluator.alert_format.alerts("p01", evaluator.evaluate(RuleState.restored(), rows))
    first, second, third = dict.fromkeys(alert.episode for alert in alerts)
    assert [alert.episode for alert in alerts] == [first, first, second, second, third]
    assert len({alert.id for alert in alerts}) == 5


def test_an_alert_repeats_and_escalates_until_it_is_acknowledged():
    line = run('on = "glucose"\nabove = "180 mg/dL"\nrepeat = "10 min"\nescalate = "25 min"', [190])
    for minute in range(5, 45, 5):
        line.stream([190], start=minute)
        line.restart()
        line.wait(until=minute)
    told = [(alert.get("cause"), alert["severity"]) for alert in line.told("alert", rule="mine")]
    assert told == [(None, "warning"), *[("repeat", "warning")] * 2, ("escalation", "urgent"), ("repeat", "urgent")]
    line.engine.alerts.acknowledge(line.engine.alerts.open["p01"]["mine/glucose"], line.now)
    line.wait(until=60)
    assert len(line.told("alert", rule="mine")) == 5
    assert len({alert["id"] for alert in line.told("alert", rule="mine")}) == 5


def test_overrides_for_a_subject_and_for_a_group():
    line = Timeline("""
        [rules.glucose_low]
        groups.pregnant = {below = "63 mg/dL"}
        subjects.frail = {below = "90 mg/dL", clear = "100 mg/dL"}
        subjects.muted = {enabled = false}
    """)
    line.engine.enrol(Enrolment("expecting", "pregnant"), line.now)
    for subject, value in {"expecting": 65, "frail": 85, "muted": 50, "other": 65, "well": 85}.items():
        line.stream([value], subject=subject)
    assert [alert["subject"] for alert in line.told("alert", rule="glucose_low")] == ["frail", "other"]


def test_an_alert_whose_rule_is_removed_resolves():
    line = run('on = "glucose"\nabove = "180 mg/dL"', [190])
    line.restart("")
    line.wait(until=1)
    assert changes(line) == [("firing", 0), ("resolved", 1)]


def test_silence_follows_the_roster_and_unknown_ids_are_flagged():
    line = Timeline()
    today = to_datetime(at(0)).date()
    line.engine.enrol(Enrolment("never", signals=("glucose",), end=today), line.now)
    line.engine.enrol(Enrolment("p01", signals=("weight",)), line.now)
    line.stream([100] * 4)
    line.stream([100] * 4, subject="typo")
    line.wait(until=60)
    line.wait(until=1000)  # the study's last day is over
    assert [(one["subject"], one["state"]) for one in line.told("alert")] == [
        ("never", "firing"),
        ("never", "resolved"),
    ]
    assert [(one["subject"], one["reason"]) for one in line.told("notice")] == [("typo", "unknown_subject")]


def test_the_clock_publishes_a_provisional_reading_once_and_stores_none():
    line = Timeline()
    line.send({"signal": "meal", "time": at(1), "energy_kcal": 500}, now=1)
    line.stream([100 + 2 * step for step in range(20)])
    for minute in (110, 130, 131):
        line.wait(until=minute)
    assert [reading["quality"] for reading in line.told("reading", name="meal_response")] == ["provisional"]
    assert not line.stored("readings", name="meal_response")


def test_on_the_samples_clock_old_samples_alert_and_on_the_wall_clock_they_do_not():
    for clock, told in (("samples", [("firing", "warning")]), ("wall", [])):
        line = Timeline(clock=clock)
        line.send(glucose(0, 60), now=100_000)
        assert line.alerts() == told and line.told("reading")


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ("rules.glucose_low.bellow = 1", "rules.glucose_low.bellow: is not a setting"),
        ("rules.glucose_low.below = 70", "rules.glucose_low.below: 70"),
        ("rules.glucose_low.below = '70 kg'", "rules.glucose_low.below"),
        ("rules.glucose_low.clear = '60 mg/dL'", "rules.glucose_low.clear"),
        ("rules.glucose_low.hold = 10", "rules.glucose_low.hold"),
        ("rules.glucose_low.above = '200 mg/dL'", "rules.glucose_low: needs exactly one"),
        ("rules.glucose_low.severity = 'dire'", "rules.glucose_low.severity"),
        ("rules.glucose_low.subjects.p01.below = '200 mg/dL'", "rules.glucose_low.subjects.p01.clear"),
        ("rules.glucose_low.subjects = ['p01']", "rules.glucose_low.subjects"),
        ("rules.mine = {on = 'hsl', below = 0.1}", "rules.mine.on"),
        ("rules.mine = {on = 'hsi', field = 'x', below = 0.1}", "rules.mine.field"),
        ("rules.mine = {on = 'hsi', below = 0.1, within = '5 min'}", "rules.mine.within"),
        ("rules.mine = {on = 'tap_stage', field = 'stage', becomes = ['bad']}", "rules.mine.becomes"),
        ("rules.mine = {on = 'tap_stage', field = 'stage', becomes = 'bad'}", "rules.mine.becomes: 'bad' is not"),
        ("rules.mine = {on = 'glucose', falls = '-30 mg/dL', per = '15 min'}", "rules.mine.falls"),
        ("rules.sensor_silent.hold = '1 h'", "rules.sensor_silent: `silent` has no hold"),
        ("rules.sensor_silent.urgent = '2 h'", "rules.sensor_silent: `clear` and `urgent`"),
        ("rules.sensor_silent.silent = '0 s'", "rules.sensor_silent: `escalate`, `silent` and `stuck`"),
        ("tracks.gait.enabled = 'false'", "tracks.gait.enabled"),
        ("tracks.leptn.enabled = false", "tracks.leptn"),
        ("tracks.forecast.horizon = 5", "tracks.forecast.horizon"),
        ("models.forcast = {}", "models.forcast"),
    ],
)
def test_a_wrong_config_is_refused_with_the_key_at_fault(config, key):
    with pytest.raises(SettingsError, match=f"^{re.escape(key)}"):
        Timeline(config)


def test_every_phase_can_come_to_an_end():
    ending = {Phase.RESOLVED}
    for _ in Phase:
        ending |= {phase for (phase, _), (after, _) in LIFECYCLE.items() if after in ending}
    assert ending == set(Phase)
