"""Whatever the batching, the answers and the restarts, an urgent low reaches the subscribers."""

import numpy as np
import pytest
from timeline import Timeline, at, glucose

from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import stamp

WARNING, URGENT, RESOLVED = ("firing", "warning"), ("firing", "urgent"), ("resolved", "urgent")
BATCHINGS = ["one message", "singly", "newest first"]


@pytest.fixture
def line():
    return Timeline()


def send_backlog(line, values, batching, now):
    """Send glucose, given by the minute, as a phone does when it is back online."""
    samples = [glucose(minute, value) for minute, value in values.items()]
    for body in {"one message": [samples], "singly": samples, "newest first": samples[::-1]}[batching]:
        line.send(body, now)
    line.wait()


def lows(line):
    return line.told("alert", rule="glucose_low")


def causes(line):
    return [alert.get("cause") or alert.get("reason") for alert in lows(line) if alert["state"] == "firing"]


@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize("is_acknowledged", [False, True])
def test_a_second_low_in_a_backlog_is_a_new_alert(line, batching, is_acknowledged):
    line.stream([50])
    if is_acknowledged:
        line.acknowledge()
    line.restart()
    send_backlog(line, {2: 90, 4: 110, 6: 52, 8: 51}, batching, now=9)
    first, ended, second = lows(line)
    assert (ended["state"], ended["episode"]) == ("resolved", first["episode"])
    assert (second["state"], second["severity"], second["since"]) == ("firing", "urgent", stamp(at(6)))
    assert line.open_alert().alert.episode == second["episode"] != first["episode"]


@pytest.mark.parametrize("batching", BATCHINGS)
def test_an_old_backlog_that_ends_in_an_urgent_low_fires_and_gives_its_age(line, batching):
    send_backlog(line, {0: 100, 5: 60, 10: 45}, batching, now=190)
    assert line.alerts() == [URGENT]
    assert "3 h old" in lows(line)[0]["summary"] and lows(line)[0]["value"] == 45


def test_an_old_urgent_low_waits_for_the_pause_even_across_a_restart(line):
    line.send(glucose(0, 45), now=120)
    line.keep(line.engine.tick(line.now + 1000))
    assert not lows(line)
    line.restart()
    line.keep(line.engine.tick(line.now + 3000))
    assert line.alerts() == [URGENT]


def test_a_slow_stream_that_never_pauses_still_fires(line):
    for second in range(40):
        line.send(glucose(second / 60, 45), now=120 + second / 60)
        line.keep(line.engine.tick(line.now))
    assert line.alerts() == [URGENT]


@pytest.mark.parametrize(("value", "now"), [(60, 120), (45, 25 * 60)])
def test_an_old_warning_or_a_low_of_over_a_day_ago_is_history(line, value, now):
    send_backlog(line, {0: 100, 5: value}, "singly", now)
    assert not lows(line) and len(line.stored("alerts", rule="glucose_low")) == 1


@pytest.mark.parametrize("batching", BATCHINGS)
def test_an_urgent_low_that_is_over_is_sent_once_as_past(line, batching):
    send_backlog(line, {0: 100, 5: 60, 10: 42, 15: 50, 20: 100, 120: 100}, batching, now=120)
    send_backlog(line, {2: 100, 12: 44}, batching, now=121)  # a rebuild finds it again
    (past,) = lows(line)
    assert (past["state"], past["severity"], past["past"], past["value"]) == ("resolved", "urgent", True, 42)
    assert (past["since"], past["time"]) == (stamp(at(5)), stamp(at(20)))
    assert past["message"] == "Past, and already over: Glucose is low (42 mg/dL at its worst)"
    assert line.open_alert() is None


@pytest.mark.parametrize("is_late", [False, True])
def test_a_past_low_is_never_the_last_word_on_one_that_is_firing(line, is_late):
    if is_late:
        line.send(glucose(120, 45), now=120)
    send_backlog(line, {0: 40, 5: 100, 115: 100, 120: 45}, "one message", now=120)
    (past,) = [alert for alert in lows(line) if alert.get("past")]
    assert lows(line)[-1]["state"] == "firing" and lows(line)[-1]["episode"] != past["episode"]
    assert len({alert["id"] for alert in lows(line)}) == len(lows(line)) == 2 + is_late


def test_a_warning_that_became_urgent_unseen_ends_as_past(line):
    line.stream([65])
    send_backlog(line, {5: 41, 10: 100, 100: 100}, "one message", now=100)
    assert line.alerts() == [WARNING, RESOLVED]
    assert (lows(line)[1]["past"], lows(line)[1]["value"]) == (True, 41)


def test_a_late_urgent_value_in_an_episode_that_goes_on_is_sent(line):
    line.stream([72, 72])
    send_backlog(line, {2: 45}, "singly", now=6)
    assert [alert["message"] for alert in lows(line)] == ["Glucose is low (72 mg/dL, after 45 mg/dL)"]


@pytest.mark.parametrize("answer", ["acknowledge", "snooze", None])
@pytest.mark.parametrize(("values", "again"), [([53, 50, 47], []), ([53, 44], ["worse"]), ([43, "Low"], ["worse"])])
def test_an_urgent_alert_fires_again_when_it_is_markedly_worse(line, answer, values, again):
    line.stream(values[:1])
    if answer:
        getattr(line, answer)()
    line.stream(values[1:], start=5)
    assert causes(line) == [None, *again]
    assert len({alert["id"] for alert in lows(line)}) == len(lows(line))


def test_a_value_that_was_corrected_to_a_warning_can_become_urgent_again(line):
    line.stream([50])
    line.acknowledge()
    line.send(glucose(0, 65, action="correct"))
    line.wait()
    line.stream([50], start=5)
    assert line.alerts() == [URGENT, RESOLVED, WARNING, URGENT] and len({one["id"] for one in lows(line)}) == 4


@pytest.mark.parametrize(
    ("config", "value", "reminded"),
    [("", 50, [30]), ("", 62, []), ("rules.glucose_low = {remind = false}", 50, [])],
)
def test_an_acknowledged_alert_that_stays_urgent_comes_back(config, value, reminded):
    line = Timeline(config)
    line.stream([50])
    line.acknowledge()
    for minute in range(5, 40, 5):
        line.stream([value], start=minute)
        line.wait(until=minute)
    assert [alert["time"] for alert in lows(line)[1:]] == [stamp(at(minute)) for minute in reminded]


def test_an_acknowledged_urgent_alert_without_data_has_one_reminder(line):
    line.stream([50])
    for minute in (31, 62, 93):
        line.acknowledge()
        line.wait(until=minute)
    assert causes(line) == [None, "reminder"] and "no recent data" in lows(line)[1]["message"]


@pytest.mark.parametrize(("config", "value", "count"), [("", 50, 3), ("", 60, 0), ("repeat = false", 50, 0)])
def test_only_an_unanswered_urgent_alert_repeats_by_default(config, value, count):
    line = Timeline(f"[rules.glucose_low]\n{config}")
    line.stream([value])
    for minute in (5, 10, 15, 20, 25, 30, 25 * 60):
        line.wait(until=minute)
    assert causes(line) == [None] + ["repeat"] * count


@pytest.mark.parametrize("after", [[100, 50], [100, 65, 50]])
def test_a_snooze_hides_no_new_urgent_episode(line, after):
    line.stream([50])
    line.snooze()
    line.stream(after, start=5)
    assert line.alerts() == [URGENT, RESOLVED, URGENT]


def test_an_import_that_came_first_hides_no_live_low(line):
    line.keep(line.engine.feed([parse_sample(glucose(0, 45), "p01")], at(0), notify=False))
    assert not lows(line)
    line.stream([45])
    assert line.alerts() == [URGENT]


def test_a_new_episode_that_began_in_an_import_fires_at_the_next_live_sample(line):
    line.stream([50])
    line.acknowledge()
    imported = [parse_sample(glucose(minute, value), "p01") for minute, value in {5: 100, 10: 50}.items()]
    line.keep(line.engine.feed(imported, at(10), notify=False))
    line.stream([50], start=15)
    assert line.alerts() == [URGENT, RESOLVED, URGENT]


@pytest.mark.parametrize("batching", BATCHINGS)
def test_a_snooze_hides_no_relapse(line, batching):
    line.stream([45])
    line.snooze()
    send_backlog(line, {5: 72, 10: 73, 15: 44}, batching, now=15)
    assert causes(line) == [None, "worse"]


def test_an_alert_that_an_import_has_ended_resolves_and_does_not_repeat(line):
    line.stream([40])
    line.keep(line.engine.feed([recovery := parse_sample(glucose(5, 120), "p01")], at(5), notify=False))
    line.wait(until=11)
    assert line.alerts() == [URGENT, RESOLVED]
    line.engine.remove([recovery], line.now)
    line.wait()
    assert line.alerts() == [URGENT, RESOLVED, URGENT]


def test_a_low_ends_although_another_device_is_a_little_ahead(line):
    line.send(glucose(2, 110, device="ahead"), now=0)
    for minute, value in ((0, 45), (0.5, 100)):
        line.send(glucose(minute, value), minute)
        line.wait()
    assert line.alerts() == [URGENT, RESOLVED] and not lows(line)[1].get("past")


def test_an_old_value_is_not_worse_at_each_restart(line):
    line.stream([45])
    line.wait(until=60)
    line.restart()
    line.wait()
    assert causes(line) == [None, "repeat"]


def test_a_snooze_can_be_ended(line):
    line.stream([60])
    line.snooze()
    line.engine.timers.end_snooze(line.open_alert(), line.now, events := [])
    assert [(alert.cause, alert.value) for alert in events] == [("snooze_ended", 60)]


def test_the_rules_on_measured_glucose_need_no_track():
    line = Timeline("tracks.forecast.enabled = false")
    line.stream([40, 300])
    assert line.alerts() == [URGENT, RESOLVED] and line.alerts("glucose_high") == [WARNING]


@pytest.mark.parametrize(("seconds_apart", "noise"), [(1, 3), (1, 5), (10, 4)])
def test_noise_on_a_fast_stream_is_one_episode_for_each_low(seconds_apart, noise):
    line = Timeline("tracks.forecast.enabled = false", clock="samples")
    minutes = np.arange(0, 240, seconds_apart / 60)
    values = 90 + 30 * np.cos(2 * np.pi * minutes / 120) + np.random.default_rng(4).normal(0, noise, len(minutes))
    line.send([glucose(minute, value) for minute, value in zip(minutes.tolist(), values.tolist(), strict=True)], 240)
    assert len({alert["episode"] for alert in lows(line)}) == 2
    assert lows(line)[0]["time"] == stamp(at(minutes[np.argmax(values < 70)]))
    assert lows(line)[-1]["state"] == "resolved"
