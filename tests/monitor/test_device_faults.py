"""Faults that have bitten deployed monitors, as timelines. Those that need a broker are in adapters/live."""

import pytest
from timeline import Timeline, at, glucose

from physiostream.monitor.times import DAY, stamp

FIRING, URGENT, RESOLVED = ("firing", "warning"), ("firing", "urgent"), ("resolved", "warning")


@pytest.fixture
def line():
    return Timeline()


def reasons(line):
    return [reject["reason"] for reject in line.told("reject")]


@pytest.mark.parametrize("clock", ["wall", "samples"])
def test_a_sample_far_ahead_or_in_1970_is_refused_and_everybody_goes_on(clock):
    line = Timeline(clock=clock)
    line.send([glucose(0, 100) | {"time": "2099-01-01T00:00:00Z"}, glucose(0, 100) | {"time": 42}])
    line.stream([100, 60])
    line.stream([60], start=5, subject="p02")
    assert sorted(reasons(line)) == ["time_in_future", "time_out_of_range"]
    assert [alert["subject"] for alert in line.told("alert", rule="glucose_low")] == ["p01", "p02"]


def test_half_past_two_twice_is_two_samples(line):
    line.send([glucose(0, 100) | {"time": f"2025-10-26T02:30:00+0{offset}:00"} for offset in (2, 1)])
    assert [sample["time"] for sample in line.stored("samples")] == ["2025-10-26T00:30:00Z", "2025-10-26T01:30:00Z"]


def test_another_value_for_one_identity_is_a_conflict_unless_it_is_a_correction(line):
    line.stream([100])
    line.send(glucose(0, 120))
    assert reasons(line) == ["conflict"]
    assert [sample["value"] for sample in line.stored("samples")] == [100]
    line.send(glucose(0, 120, action="correct"))
    line.send(glucose(0, 100))  # the original, delivered again
    line.wait()
    assert reasons(line) == ["conflict"]
    assert [reading["value"] for reading in line.stored("readings", name="glucose_forecast")] == [120]


def test_a_retracted_low_is_withdrawn_and_cannot_be_resent(line):
    line.stream([100, 60])
    line.send({"signal": "glucose", "time": at(5), "action": "retract"})
    line.wait()
    line.send(glucose(5, 60))
    line.wait()
    assert line.alerts() == [FIRING, RESOLVED]
    assert line.told("alert", rule="glucose_low")[-1]["withdrawn"]
    assert all(alert["withdrawn"] and alert["notified"] for alert in line.stored("alerts", rule="glucose_low"))
    assert [reading["value"] for reading in line.stored("readings", name="glucose_forecast")] == [100]


def test_a_correction_that_reopens_an_episode_has_new_ids(line):
    line.stream([60, 100])
    line.send(glucose(5, 62, action="correct"))
    line.wait()
    assert line.alerts() == [FIRING, RESOLVED, FIRING]
    assert len({alert["id"] for alert in line.told("alert", rule="glucose_low")}) == 3


@pytest.mark.parametrize("is_late", [False, True])
def test_a_backfilled_low_that_is_over_corrects_history_and_notifies_nobody(line, is_late):
    line.send(glucose(0, 100), now=0)
    if is_late:
        line.send(glucose(120, 100), now=120)
    line.send([glucose(minute, 60 if 20 <= minute < 40 else 100) for minute in range(5, 120, 5)], now=120)
    line.wait()
    assert not line.told("alert")
    history = [(one["state"], one["time"], one["notified"]) for one in line.stored("alerts", rule="glucose_low")]
    assert history == [("firing", stamp(at(20)), False), ("resolved", stamp(at(40)), False)]


@pytest.mark.parametrize("order", ["one message", "oldest first", "newest first"])
def test_a_backfilled_low_that_still_holds_is_one_live_alert(line, order):
    backlog = [glucose(minute, 60 if minute >= 20 else 100) for minute in range(0, 125, 5)]
    for body in {"one message": [backlog], "oldest first": backlog, "newest first": backlog[::-1]}[order]:
        line.send(body, now=121)
    line.wait()
    assert line.alerts() == [FIRING]
    assert not any(alert.get("withdrawn") for alert in line.stored("alerts", rule="glucose_low"))


@pytest.mark.parametrize(
    ("new", "old", "told"),
    [
        ([100, 100], 60, []),
        ([100, 100], 50, [("resolved", "urgent")]),
        ([72, 72], 60, []),
        ([60, 72], 120, [FIRING, RESOLVED]),
        ([60, 60], 120, [FIRING, RESOLVED, FIRING]),
    ],
)
def test_after_an_old_sample_the_alerts_agree_with_the_newest(line, new, old, told):
    line.stream(new)
    line.send(glucose(2, old))
    line.wait()
    assert line.alerts() == told
    assert line.told("revised", name="glucose_forecast")[0]["from"] == stamp(at(2))
    assert line.store.latest("p01", "glucose_forecast").events()[0]["time"] == stamp(at(5))


def test_two_weeks_newest_first_equal_in_order_with_one_rebuild(line):
    samples = [glucose(5 * step, 100 + step % 50) for step in range(14 * 288)]
    calm = Timeline()
    calm.send(samples, now=14 * 1440)
    for sample in reversed(samples):
        line.send(sample, now=14 * 1440)
    line.wait()
    assert line.stored("readings") == calm.stored("readings")
    assert len(line.told("revised", name="glucose_forecast")) == 1


def test_rebuilds_wait_for_a_pause_but_no_longer_than_half_a_minute(line):
    line.send(glucose(0, 100))
    revised_after = []
    for tenth in range(1, 400):
        line.send(glucose(-tenth, 100), now=tenth / 600)
        if any(event["type"] == "revised" for event in line.keep(line.engine.tick(line.now))):
            revised_after.append(tenth)
    assert revised_after == [301]


def test_a_lab_result_ten_days_late_is_used(line):
    def lab(signal, value, unit, days):
        return {"signal": signal, "time": at(0) + days * DAY, "value": value, "unit": unit}

    line.send([lab("lymphocytes", 2, "10*9/L", 0), lab("weight", 70, "kg", 10)], now=10 * 1440)
    line.send(lab("platelets", 300, "10*9/L", 0))
    line.wait()
    assert line.stored("readings", name="nutrition_risk")[-1]["plr"] == 150


def test_old_samples_do_not_end_a_silence(line):
    line.stream([100] * 4)
    line.wait(until=90)
    line.send([glucose(20, 100), glucose(7, 100)])
    line.wait(until=91)
    assert line.alerts("sensor_silent") == [FIRING]
    line.send(glucose(92, 100), now=92)
    line.wait()
    assert line.alerts("sensor_silent") == [FIRING, RESOLVED]


def test_a_short_delay_or_a_single_sample_or_an_old_file_is_no_silence(line):
    line.stream([100] * 4)
    line.send(glucose(0, 100), subject="once")
    line.send([glucose(-1000 + 5 * step, 100) for step in range(9)], subject="old")
    line.wait(until=40)
    assert not line.told("alert")
    line.wait(until=900)
    assert [alert["subject"] for alert in line.told("alert")] == ["p01"]


def test_mmol_labelled_as_mg_is_refused_with_a_hint(line):
    (reject,) = line.send(glucose(0, 5.5))
    assert reject["reason"] == "impossible_value" and "mmol/L" in reject["message"]


@pytest.mark.parametrize(("sent", "told"), [("Low", URGENT), ("<40", URGENT), ("<70", FIRING)])
def test_a_censored_value_alerts(line, sent, told):
    line.stream([sent])
    assert line.alerts() == [told] and not reasons(line)
    assert "(<" in line.told("alert")[0]["message"]


def test_a_low_after_a_long_gap_is_a_new_alert(line):
    line.stream([65])
    line.stream([64], start=100)
    assert line.alerts() == [FIRING]
    line.stream([60], start=3 * 1440)
    assert line.alerts() == [FIRING, RESOLVED, FIRING]


def test_a_value_that_hovers_at_the_threshold_is_one_alert(line):
    line.stream([72, 69, 71, 68, 70, 69, 72, 69])
    assert line.alerts() == [FIRING]


def test_a_snoozed_alert_that_breaches_again_is_quiet_unless_it_worsens(line):
    line.stream([60])
    line.snooze(until=120)
    line.restart()
    line.stream([100, 60, 62], start=5)
    assert line.alerts() == [FIRING, RESOLVED]
    line.stream([50], start=20)
    assert line.alerts() == [FIRING, RESOLVED, URGENT]


@pytest.mark.parametrize(("more", "words"), [(0, "no recent data"), (12, "64 mg/dL")])
def test_a_snooze_ends_with_the_present_value_or_says_that_there_is_none(line, more, words):
    line.stream([60])
    line.snooze(until=62)
    line.stream([64] * more, start=5)
    line.restart()
    line.wait(until=63)
    (again,) = line.told("alert", rule="glucose_low", cause="snooze_ended")
    assert words in again["message"] and "60" not in again["message"]


def test_after_downtime_there_is_a_grace_period_and_one_notice_for_many_silences(line):
    subjects = [f"s{number}" for number in range(200)]
    for number, subject in enumerate(subjects):
        line.send([glucose(number / 50 + 5 * step, 100) for step in range(3)], now=15, subject=subject)
    line.restart()
    line.engine.silence.listen_from(at(45))
    line.wait(until=46)
    assert not line.told("alert")
    for minute in (61, 62, 70):
        line.wait(until=minute)
    assert [(alert["subject"], alert["state"]) for alert in line.told("alert")] == [("_cohort", "firing")]
    for subject in subjects[1:]:
        line.send(glucose(71, 100), now=71, subject=subject)
    line.wait()
    assert [(one["subject"], one["state"]) for one in line.told("alert")[1:]] == [
        ("_cohort", "resolved"),
        ("s0", "firing"),
    ]


def test_a_second_outage_is_a_notice_of_its_own(line):
    for number in range(20):
        line.stream([100] * (3 if number < 10 else 24), subject=f"s{number}")
    for minute in (116, 200):
        line.wait(until=minute)
    assert [(alert["subject"], alert["state"]) for alert in line.told("alert")] == [("_cohort", "firing")] * 2


def test_a_low_that_ended_a_quarter_of_an_hour_ago_is_history_but_one_of_this_minute_is_news(line):
    line.send([glucose(0, 100), glucose(5, 60), glucose(10, 100), glucose(25, 100)], now=25)
    assert line.alerts() == []
    line.send([glucose(26, 60), glucose(27, 100)], now=27)
    assert line.alerts() == [FIRING, RESOLVED]


def test_of_two_devices_one_feeds_and_the_other_takes_over_on_silence(line):
    for minute in range(0, 60, 5):
        if minute <= 20:
            line.send(glucose(minute, 100, device="worn"), now=minute)
        line.send(glucose(minute + 1, 130, device="spare"), now=minute + 1)
    line.wait()
    assert len(line.stored("samples")) == 17
    fed = [(reading["time"], reading["value"]) for reading in line.stored("readings", name="glucose_forecast")]
    assert fed == [(stamp(at(m)), 100) for m in range(0, 25, 5)] + [(stamp(at(m)), 130) for m in range(41, 60, 5)]
    assert not line.told("revised")


def test_a_low_on_a_standby_device_alerts_once_and_until_that_device_is_well_or_gone(line):
    line.send(glucose(0, 110, device="meter"), now=0)
    for minute in range(5, 20, 5):
        line.send(glucose(minute, 60, device="worn"), now=minute)
        line.send(glucose(minute + 1, 110, device="meter"), now=minute + 1)
    assert line.alerts() == [FIRING]
    line.send(glucose(34, 110, device="meter"), now=34)
    assert line.alerts() == [FIRING]
    line.send(glucose(35, 110, device="meter"), now=35)
    assert line.alerts() == [FIRING, RESOLVED]


def test_an_estimator_that_raises_quarantines_only_its_track_for_that_subject(line, monkeypatch):
    (track,) = [track for track in line.engine.tracks if track.readings[0].name == "glucose_forecast"]
    update = track.update
    monkeypatch.setattr(track, "update", lambda state, block: 1 / 0 if 66 in block.values else update(state, block))
    line.stream([100, 66, 64])
    line.stream([100], start=10, subject="p02")
    line.wait()
    assert [(notice["subject"], notice["reason"]) for notice in line.told("notice")] == [("p01", "quarantined")]
    assert line.alerts() == [FIRING]
    assert len(line.stored("samples")) == 4 and len(line.stored("readings", name="glucose_forecast")) == 2
    line.restart()
    line.wait()
    assert len(line.stored("readings", name="glucose_forecast")) == 4


def test_a_flood_of_new_ids_is_refused_past_the_limit_and_harms_nobody():
    line = Timeline("limits = {subjects = 50, subjects_in_memory = 10}")
    line.stream([100])
    for number in range(500):
        line.send(glucose(0, 100), subject=f"flood{number}")
    line.stream([60], start=5)
    assert reasons(line) == ["too_many_subjects"] * 451
    assert line.store.subject_count() == 50 and line.engine.subjects_in_memory == 10
    assert line.alerts() == [FIRING]


GAP = [
    *(glucose(minutes, 100) for minutes in (0, 5, 10, 15)),
    *({"signal": "meal", "time": at(minutes)} for minutes in (40, 120, 150)),
    *(glucose(minutes, 100) for minutes in (180, 185)),
]


def silences(line):
    return [(alert["state"], alert["time"]) for alert in line.told("alert", rule="sensor_silent")]


def test_the_grace_period_hides_no_silence_on_the_samples_clock():
    line = Timeline(clock="samples")
    line.engine.silence.listen_from(at(10_000))
    for sample in GAP:
        line.send(sample, 10_000)
    assert silences(line) == [("firing", stamp(at(120))), ("resolved", stamp(at(180)))]


@pytest.mark.parametrize("cut", range(len(GAP)))
def test_a_silence_on_the_samples_clock_does_not_depend_on_the_batches(cut):
    line = Timeline(clock="samples")
    line.send(GAP[:cut], 10_000)
    line.send(GAP[cut:], 10_000)
    assert silences(line) == [("firing", stamp(at(120))), ("resolved", stamp(at(180)))]


@pytest.mark.parametrize(("minutes_late", "told"), [(45, [("firing", "info")]), (200, [])])
def test_a_meal_that_is_logged_after_eating_alerts_while_it_is_fresh(line, minutes_late, told):
    foods = [{"grams": 300, "gi": 80, "per_100g": {"carb_g": 50}}]
    line.send({"signal": "meal", "time": at(0), "foods": foods}, minutes_late)
    assert line.alerts("high_glycemic_load") == told


def test_a_repeat_on_the_samples_clock_is_dated_on_that_clock():
    line = Timeline("rules.glucose_low.repeat = '15 min'", clock="samples")
    line.send(glucose(0, 60), 1000)
    line.wait(1020)
    line.send(glucose(5, 100), 1021)
    assert [alert["state"] for alert in line.stored("alerts", rule="glucose_low")] == ["firing", "firing", "resolved"]


def test_an_alert_whose_only_sample_is_retracted_ends_without_a_value(line):
    line.stream([50])
    line.send(glucose(0, None, action="retract"), 1)
    (alert,) = [event for event in line.wait() if event["type"] == "alert"]
    assert (alert["message"], alert.get("value")) == ("Withdrawn: Glucose is low", None)


def test_a_large_value_in_a_message_has_no_exponent():
    line = Timeline("rules.mine = {on = 'ghrelin', above = '5000 pg/mL'}")
    line.send({"signal": "ghrelin", "time": at(0), "value": 12345, "unit": "pg/mL"}, 0)
    assert line.told("alert", rule="mine")[0]["message"] == "Mine (12345 pg/mL)"
