"""A wrong clock, the device's or the engine's, loses no sample and hides no low."""

import pytest
from timeline import Timeline, at, glucose

from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import stamp

WARNING, URGENT = ("firing", "warning"), ("firing", "urgent")


@pytest.fixture
def line():
    return Timeline()


def stream(line, values, start, device_off=0, engine_off=0):
    """Send glucose every five minutes from the true minute `start`, with each clock out by some minutes."""
    for step, value in enumerate(values):
        line.send(glucose(start + 5 * step + device_off, value), now=start + 5 * step + engine_off)
        line.wait()


def forecast_times(line):
    return [reading["time"] for reading in line.stored("readings", name="glucose_forecast")]


@pytest.mark.parametrize("off", [-720, -60, -20, 10, 60, 720])
@pytest.mark.parametrize("whose", ["device_off", "engine_off"])
def test_a_clock_that_jumps_loses_no_sample_and_a_live_low_is_sent(line, whose, off):
    stream(line, range(100, 116), 0)
    stream(line, [91, 92, 93, 65], 80, **{whose: off})
    assert line.alerts() == [WARNING]
    stream(line, [45], 100, **{whose: off})
    assert line.alerts() == [WARNING, URGENT]
    stream(line, range(120, 140), 105)
    assert line.alerts()[-1] == ("resolved", "urgent")
    stream(line, [44], 205)
    assert line.alerts()[-1] == URGENT
    assert len(line.stored("samples")) == 16 + 5 + 20 + 1


@pytest.mark.parametrize(("off", "words"), [(-60, "1 h behind"), (90, "1 h 30 min ahead")])
def test_the_alert_and_one_notice_name_the_clock(line, off, words):
    stream(line, [100, 101, 102, 103, 104, 105, 106, 107, 60], 0, device_off=off)
    (alert,) = line.told("alert", rule="glucose_low")
    (notice,) = line.told("notice")
    assert words in alert["summary"] and words in notice["message"] and notice["reason"] == "wrong_clock"
    assert not line.alerts("sensor_silent")
    line.wait(until=90)
    assert line.alerts("sensor_silent") == [WARNING]


def test_a_sample_ahead_makes_no_right_sample_late_and_counts_when_its_time_comes(line):
    line.send(glucose(22, 130), now=0)
    line.restart()
    stream(line, [100, 101, 45], 1)
    assert line.alerts() == [URGENT] and not line.told("revised")
    assert forecast_times(line) == [stamp(at(minute)) for minute in (1, 6, 11)]
    line.restart()
    stream(line, [100, 101, 102], 16)
    calm = Timeline()
    calm.send(line.stored("samples"), now=30)
    assert line.stored("readings") == calm.stored("readings") and stamp(at(22)) in forecast_times(line)


def test_the_estimators_take_each_sample_of_a_fast_clock_at_its_own_time(line):
    stream(line, [100, 101, 102], 0, device_off=60)
    for count, minute in enumerate((59, 61, 66, 71)):
        line.wait(until=minute)
        assert len(forecast_times(line)) == count


@pytest.mark.parametrize(("right", "ahead"), [(45, 100), (100, 45)])
def test_a_low_on_either_clock_alerts_when_both_come_together(line, right, ahead):
    line.send([glucose(120, ahead), glucose(0, right)], now=0)
    assert line.alerts() == [URGENT]


def test_a_low_from_a_fast_clock_survives_a_rebuild_and_is_not_sent_again_at_its_own_time(line):
    stream(line, [45], 0, device_off=120)
    line.acknowledge()
    line.restart()
    line.send(glucose(-30, 100))
    line.wait()
    assert line.alerts() == [URGENT]
    stream(line, range(100, 130), 5)
    assert line.alerts() == [URGENT, ("resolved", "urgent")]


def test_a_retraction_reaches_a_sample_that_is_ahead(line):
    stream(line, [45], 0, device_off=120)
    line.send(glucose(120, None, action="retract"), now=1)
    line.wait()
    assert line.told("alert", rule="glucose_low")[-1]["withdrawn"]


def test_a_backlog_that_takes_minutes_to_arrive_is_no_slow_clock(line):
    for step in range(60):
        line.send(glucose(5 * step, 60 + step % 2), now=600 + step / 6)
    assert not line.told("notice") and not line.alerts()


def test_repeats_and_rebuilds_do_not_wait_for_a_clock_that_stepped_back(line):
    stream(line, [100, 45], 0)
    line.send(glucose(2, 90))
    assert any(event["type"] == "revised" for event in line.keep(line.engine.tick(at(-55))))
    line.wait(until=-44)
    assert len(line.told("alert", rule="glucose_low", cause="repeat")) == 1


@pytest.mark.parametrize("device_off", [0, -300])
def test_a_recovery_and_a_second_low_are_seen_after_the_engines_clock_steps_back(line, device_off):
    stream(line, [100, 45], 0)
    line.acknowledge()
    for step, value in enumerate([*range(110, 118), 44]):
        line.restart()
        stream(line, [value], 10 + 5 * step, device_off, engine_off=-300)
    changes = [
        alert["state"] for alert in line.told("alert", rule="glucose_low") if not alert.keys() & {"cause", "reason"}
    ]
    assert changes == ["firing", "resolved", "firing"]


def test_a_clock_that_was_set_back_is_noticed_across_a_restart(line):
    stream(line, range(100, 116), 0)
    stream(line, [90], 80, device_off=-60)
    line.restart()
    stream(line, [45], 85, device_off=-60)
    assert line.alerts() == [URGENT]
    assert len(line.stored("samples")) == 18 and not line.store.notes("delay")


def test_a_low_from_long_before_a_step_back_hides_no_recovery(line):
    stream(line, [45], 0)
    stream(line, [45, 110, 45], 45, engine_off=-60)
    assert line.alerts()[-2:] == [("resolved", "urgent"), URGENT]


def test_a_file_with_times_ahead_is_still_refused(line):
    (reject,) = line.engine.feed([parse_sample(glucose(60, 100), "p01")], at(0), notify=False).events
    assert reject.reason == "time_in_future"


@pytest.mark.parametrize("off", [-60, -22])
def test_a_right_clock_on_one_device_hides_no_wrong_clock_on_another(line, off):
    for minute in range(0, 130, 5):
        line.send(glucose(minute, 80 + minute % 2, device="right"), minute)
        line.send(glucose(minute + off, 40, device="other") if minute >= 100 else glucose(minute, 90, device="other"))
        line.wait()
    assert line.alerts()[-1] == URGENT and len(line.stored("samples")) == 52


@pytest.mark.parametrize("minutes_apart", [1, 5])
def test_an_older_sample_from_a_fast_clock_is_no_all_clear(line, minutes_apart):
    for step, value in enumerate([40, 85, 90]):
        line.send(glucose(60 - step * minutes_apart, value), now=0)
    line.wait()
    assert line.alerts() == [URGENT]


def test_uneven_uploads_hide_no_clock_that_was_set_back(line):
    stream(line, range(100, 120), 0)
    for step in range(4):
        line.send(glucose(40 + 5 * step, 40), now=100 + 5 * step + 1.5 * (step % 2))
    assert line.alerts() == [URGENT] and len(line.stored("samples")) == 24


def test_a_low_that_repeats_a_time_of_a_fast_clock_is_new_and_can_be_corrected(line):
    stream(line, [99], 0, device_off=60)
    stream(line, [*range(100, 111), 40], 5)
    assert line.alerts() == [URGENT]
    line.send(glucose(60, 140, action="correct"))
    line.wait()
    assert [sample["value"] for sample in line.stored("samples")[-2:]] == [99, 140]
    assert line.open_alert() is None


def test_episodes_still_end_after_the_engines_clock_was_ahead_for_a_while(line):
    stream(line, range(100, 104), 0)
    stream(line, range(104, 108), 20, engine_off=180)
    stream(line, [40, 40, 40, 40, 40, 110, 40], 40)
    assert line.alerts()[-2:] == [("resolved", "urgent"), URGENT]


def test_a_slow_clock_on_a_slow_sensor_is_no_storm_of_silences(line):
    for minute in range(0, 300, 15):
        line.send(glucose(minute - 20, 100 + minute % 2), minute)
        line.wait(until=minute + 14)
    assert not line.alerts("sensor_silent") and len(line.told("notice")) == 1


@pytest.mark.parametrize("off", [-60, -20, 6, 10, 60])
def test_a_resend_from_a_wrong_clock_changes_nothing(line, off):
    values = [100, 101, 102, 120, 45]
    stream(line, values, 0, device_off=off)
    for minute in (21.5, 26):
        for step, value in enumerate(values):
            line.send(glucose(5 * step + off, value), minute)
        line.wait()
    assert line.alerts() == [URGENT] and len(line.stored("samples")) == 5 and not line.told("reject")


@pytest.mark.parametrize(("before", "after"), [(60, 10), (120, 60), (-60, -120), (-20, -60)])
def test_a_clock_that_goes_from_one_error_to_another_loses_no_low(line, before, after):
    stream(line, range(100, 124), 0, device_off=before)
    stream(line, [40] * 3, 120, device_off=after)
    assert line.alerts()[-1] == URGENT and len(line.stored("samples")) == 27


def test_a_low_from_a_slow_clock_fires_although_its_upload_was_late(line):
    stream(line, range(100, 104), 0, device_off=-60)
    line.send(glucose(-40, 45), now=28)
    assert line.alerts() == [URGENT]
