"""A sensor that is stuck, or whose samples are all refused, raises an alert that names the cause."""

import pytest
from timeline import Timeline, at, glucose

from physiostream.monitor.times import stamp

WARNING, RESOLVED = ("firing", "warning"), ("resolved", "warning")


@pytest.fixture
def line():
    return Timeline("tracks.forecast.enabled = false")


def test_a_sensor_is_stuck_after_three_hours_whatever_a_meter_says(line):
    for step in range(37):
        line.stream([163], start=5 * step, device="worn")
        if step % 12 == 0:
            line.stream([120 + step], start=5 * step + 1, device="meter")
    assert not line.alerts("sensor_stuck")
    line.stream([163, 163, 160], start=185, device="worn")
    assert line.alerts("sensor_stuck") == [WARNING, RESOLVED]
    assert line.told("alert", rule="sensor_stuck")[0]["message"] == "The sensor is stuck on one value (185 min)"


@pytest.mark.parametrize(
    ("value", "unit"),
    [("Low", "mg/dL"), ("High", "mg/dL"), (39, "mg/dL"), (401, "mg/dL"), (2.2, "mmol/L"), (22.2, "mmol/L")],
)
def test_low_and_high_are_never_stuck(line, value, unit):
    line.stream([value] * 60, unit=unit)
    assert not line.alerts("sensor_stuck")


def test_the_same_value_after_each_gap_is_not_stuck(line):
    for hour in range(6):
        line.stream([100], start=60 * hour)
    assert not line.alerts("sensor_stuck")


def test_any_stream_can_be_stuck(line):
    for minute in range(0, 200, 10):
        line.send({"signal": "leptin", "time": at(minute), "value": 31.2, "unit": "ng/mL"}, minute)
    assert [alert["source"] for alert in line.told("alert", rule="sensor_stuck")] == ["leptin"]


@pytest.mark.parametrize(
    ("bad", "source", "reason"),
    [
        (lambda minute: glucose(minute, 100, unit="mg"), "glucose", "unknown_unit"),
        (lambda minute: glucose(0, 101 + minute), "glucose", "conflict"),
        (lambda minute: b"{", "samples", "malformed"),
    ],
)
def test_three_refusals_in_a_row_alert_until_a_sample_is_stored(line, bad, source, reason):
    line.stream([100])
    for minute in (5, 10, 15, 20):
        assert bool(line.alerts("sensor_refused")) == (minute == 20)
        line.send(bad(minute), minute)
    line.restart()
    line.stream([100], start=25)
    firing, resolved = line.told("alert", rule="sensor_refused")
    assert firing["source"] == source and reason in firing["summary"] and resolved["state"] == "resolved"


def test_another_signal_that_works_hides_no_refusals(line):
    for minute in (0, 5, 10):
        line.send(
            [glucose(minute, 5.6), {"signal": "leptin", "time": at(minute), "value": 30, "unit": "ng/mL"}], minute
        )
    assert "mmol/L" in line.told("alert", rule="sensor_refused")[0]["message"]


def test_another_device_that_works_hides_no_refusals(line):
    for minute in range(0, 70, 5):
        line.send([glucose(minute, 100, device="good"), *[glucose(minute, 5.6, device="bad")] * (minute < 30)], minute)
    assert [alert["time"] for alert in line.told("alert")] == [stamp(at(10)), stamp(at(55))]


def test_a_sensor_that_half_works_is_no_storm(line):
    for second in range(100):
        line.send(glucose(second / 60, 5.6 if second % 5 else 100), second / 60)
    assert line.alerts("sensor_refused") == [WARNING, RESOLVED]


def test_a_signal_that_we_do_not_take_is_no_fault_beside_one_that_we_do(line):
    for subject, working in (("p01", [100]), ("p02", [])):
        line.stream(working, subject=subject)
        line.stream([70] * 3, subject=subject, signal="mood")
    assert [alert["subject"] for alert in line.told("alert", rule="sensor_refused")] == ["p02"]


def test_refusals_leave_nothing_of_an_erased_subject(line):
    line.stream([100])
    line.engine.erase("p01", line.now)
    line.stream([5.6] * 4, start=5)
    assert not line.told("alert") and not line.engine.alerts.open
