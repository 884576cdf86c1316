import numpy as np
import pandas as pd
import pytest
from support import START, run_track, shared_data

from physiostream.monitor.samples.sample import RefusedError
from physiostream.monitor.times import DAY, HOUR
from physiostream.monitor.track import Models
from physiostream.monitor.tracks.nutrition import RULES, Settings, build

(TRACK,) = build(Settings(), Models())
UNITS = {"weight": "kg", "fat_free_mass": "kg", "height": "cm", "albumin": "g/L", "hemoglobin": "g/L"}
WELL = {"intake": "usual", "symptoms": [], "activity": "normal", "weight_fell_in_two_weeks": False}


def measured(day=0, **values):
    return [
        {"signal": signal, "time": START + day * DAY, "value": value, "unit": UNITS.get(signal, "10*9/L")}
        for signal, value in values.items()
    ]


def weights(by_day):
    return [record for day, weight in by_day.items() for record in measured(day, weight=weight)]


def survey(day=0, **answers):
    return [{"signal": "nutrition_survey", "time": START + day * DAY, "answers": answers}]


def profile(**fields):
    return [{"signal": "profile", "time": START - HOUR, **fields}]


def risks(records):
    return run_track(TRACK, records)["nutrition_risk"]


def risk(records):
    return risks(records)[-1]


@pytest.mark.parametrize(("days", "edges"), [(30, (2, 3, 5, 10)), (182, (2, 6, 10, 20))])
@pytest.mark.parametrize("first", [47.3, 70, 112.9])
def test_weight_loss_points_start_exactly_at_each_edge(days, edges, first):
    for points, edge in enumerate(edges, 1):
        assert risk(weights({0: first, days: first * (1 - edge / 100)}))["value"] == points
        assert risk(weights({0: first, days: first * (1 - (edge - 0.02) / 100)}))["value"] == points - 1
    assert risk(weights({0: first, days: first * 1.1}))["value"] == 0


def test_six_months_count_only_where_one_is_unknown():
    reading = risk(weights({0: 100, 152: 80, 182: 80}))
    assert reading["weight_loss"] == {"one_month": 0, "six_months": 20, "six_months_span": 182}
    assert reading["value"] == 0


@pytest.mark.parametrize(
    ("days", "points"), [(20, None), (21, 3), (45, 3), (46, 1), (228, 1), (229, None), (430, None)]
)
def test_how_old_the_earlier_weight_may_be(days, points):
    assert risk(weights({0: 100, days: 95}))["boxes"]["weight_loss"] == points


def test_a_recent_fall_adds_a_point_and_the_persons_answer_decides():
    assert risk(weights({0: 100, 14: 99}))["value"] == 1
    assert risk(weights({0: 100, 14: 99.1}))["value"] == 0
    assert risk(weights({0: 100, 14: 99}) + survey(14, weight_fell_in_two_weeks=False))["value"] == 0
    assert risk(survey(weight_fell_in_two_weeks=True))["value"] == 1


@pytest.mark.parametrize(
    ("box", "points", "answers"),
    [
        ("intake", 0, "usual more tube_or_vein"),
        ("intake", 1, "less"),
        ("intake", 2, "little_solid"),
        ("intake", 3, "liquids supplements"),
        ("intake", 4, "very_little"),
        ("symptoms", 3, "no_appetite vomiting diarrhoea pain"),
        ("symptoms", 2, "mouth_sores trouble_swallowing"),
        ("symptoms", 1, "nausea constipation dry_mouth taste_change smells early_fullness fatigue other"),
        ("activity", 0, "normal"),
        ("activity", 1, "reduced"),
        ("activity", 2, "resting_under_half_day"),
        ("activity", 3, "resting_most_of_day bedridden"),
    ],
)
def test_each_answer_has_its_points(box, points, answers):
    for answer in answers.split():
        assert risk(survey(**{box: [answer] if box == "symptoms" else answer}))["value"] == points


def test_intake_takes_the_highest_and_symptoms_add_once_each():
    assert risk(survey(intake=["less", "liquids", "tube_or_vein"]))["value"] == 3
    assert risk(survey(symptoms=["pain", "nausea", "pain"]))["value"] == 4


@pytest.mark.parametrize(
    ("symptoms", "category"),
    [
        (["pain"], "low"),
        (["pain", "other"], "medium"),
        (["pain", "vomiting", "mouth_sores"], "medium"),
        (["pain", "vomiting", "diarrhoea"], "high"),
    ],
)
def test_categories_change_at_four_and_nine(symptoms, category):
    reading = risk(weights({-30: 70, 0: 70}) + survey(**WELL | {"symptoms": symptoms}))
    assert (reading["category"], reading["missing"], reading["quality"]) == (category, [], "ok")


def test_a_lower_bound_is_ok_only_where_the_category_cannot_rise():
    some = risk(survey(intake="less"))
    assert some["missing"] == ["weight_loss", "weight_fell_in_two_weeks", "symptoms", "activity"]
    assert (some["value"], some["quality"]) == (1, "incomplete")
    assert risk(survey(symptoms=["pain", "vomiting", "diarrhoea"]))["quality"] == "ok"
    assert risk(survey(**WELL))["quality"] == "incomplete"
    assert risk(survey(**WELL | {"intake": "very_little"}))["quality"] == "ok"


@pytest.mark.parametrize(
    ("answers", "cause"), [({"symptom": ["pain"]}, "symptom"), ({"symptoms": ["pian"]}, "pian"), ({}, "no answer")]
)
def test_a_misspelt_survey_is_refused(answers, cause):
    with pytest.raises(RefusedError, match=cause):
        risks(survey(**answers))


@pytest.mark.parametrize(
    ("records", "field", "days"),
    [
        (weights({-30: 100, 0: 95}), "value", 45),
        (survey(intake="less"), "value", 45),
        (survey(weight_fell_in_two_weeks=True), "value", 14),
        (measured(albumin=40), "albumin", 90),
        (measured(platelets=200, lymphocytes=2), "plr", 90),
        (measured(fat_free_mass=50, height=170), "ffmi", 90),
    ],
)
def test_inputs_expire(records, field, days):
    assert risk(records + measured(days, hemoglobin=140))[field]
    assert not risk(records + measured(days + 0.001, hemoglobin=140))[field]


def test_a_later_survey_changes_only_what_it_answers():
    assert risk(survey(0, intake="liquids", activity="reduced") + survey(1, intake="usual"))["value"] == 1


@pytest.mark.parametrize("wrong", [35, 64, 68, 72, 76, 154])
@pytest.mark.parametrize("day", [0, 1, 5, 20, 45])
def test_one_wrong_daily_weighing_never_scores(day, wrong):
    series = dict.fromkeys(range(60), 70) | {day: wrong}
    assert {reading["value"] for reading in risks(weights(series))} == {0}


@pytest.mark.parametrize(
    "series", [{0: 70, 30: 70, 60: 32, 90: 70}, {0: 70, 30: 78, 60: 70}, {0: 70, 7: 70, 28: 70, 35: 65}]
)
def test_one_wrong_clinic_weighing_does_not_score(series):
    assert {reading["value"] for reading in risks(weights(series))} == {0}


def test_losing_what_was_slowly_gained_is_no_spike():
    assert risk(weights({0: 62, 300: 70, 330: 62}))["value"] == 4
    assert risk(weights({0: 62, 300: 70, 301: 62, 330: 62}))["value"] == 0


def test_a_true_jump_counts_once_it_is_confirmed():
    *_, first, second = risks(weights(dict.fromkeys(range(40), 70) | {40: 63, 41: 63}))
    assert (first["weighing_doubted"], first["weight"], first["value"]) == (True, 70, 0)
    assert (second["weighing_doubted"], second["weight"], second["value"]) == (False, 63, 5)


@pytest.mark.parametrize(("days", "edge"), [(14, 5), (90, 5), (182, 5), (240, 10), (365, 10)])
def test_glim_weight_loss_is_over_its_edge_and_unintended(days, edge):
    over = weights({0: 100, days: 99.9 - edge})
    assert risk(over)["glim"]["weight_loss"] is True
    assert risk(weights({0: 100, days: 100 - edge}))["glim"]["weight_loss"] is False
    assert risk(over + survey(days, weight_loss_intended=True))["glim"]["weight_loss"] is False


@pytest.mark.parametrize(
    ("flag", "person", "limit"),
    [
        ("low_bmi", {"birth_year": 1957}, 20),
        ("low_bmi", {"birth_year": 1956}, 22),
        ("low_bmi", {"birth_year": 1957, "asian": True}, 18.5),
        ("low_bmi", {"birth_year": 1956, "asian": True}, 20),
        ("low_muscle", {"sex": "male"}, 17),
        ("low_muscle", {"sex": "female"}, 15),
    ],
)
def test_glim_body_limits(flag, person, limit):
    for index, low in ((limit, False), (limit - 0.01, True)):
        body = measured(height=160, weight=index * 2.56, fat_free_mass=index * 2.56)
        assert risk(profile(**person) + body)["glim"][flag] is low


def test_glim_does_not_guess_age_or_sex_or_judge_a_child():
    for bmi, ffmi, low in ((19, 14, True), (21, 16, None), (22, 17, False)):
        flags = risk(measured(height=200, weight=4 * bmi, fat_free_mass=4 * ffmi))["glim"]
        assert flags["low_bmi"] is flags["low_muscle"] is low
    assert risk(profile(birth_year=2016) + measured(height=140, weight=32))["glim"]["low_bmi"] is None


@pytest.mark.parametrize(
    ("answers", "malnourished"),
    [
        ({"inflammation": True}, True),
        ({"intake": "less"}, True),
        ({"malabsorption": True}, True),
        ({"intake": "usual"}, None),
        ({"intake": "usual", "malabsorption": False, "inflammation": False}, False),
    ],
)
def test_glim_needs_a_sign_and_a_cause(answers, malnourished):
    assert risk(measured(height=180, weight=55) + survey(**answers))["glim"]["malnourished"] is malnourished
    sound = weights({-30: 80, 0: 80}) + measured(height=180, fat_free_mass=60)
    assert risk(sound + survey(**answers))["glim"]["malnourished"] is False


def test_plr_needs_counts_from_one_week_and_some_lymphocytes():
    assert risk(measured(platelets=300) + measured(7, lymphocytes=2))["plr"] == 150
    assert risk(measured(platelets=300) + measured(8, lymphocytes=2))["plr"] is None
    assert risk(measured(platelets=300, lymphocytes=0))["plr"] is None


def test_a_profile_alone_is_not_assessed():
    assert risks(profile(sex="male")) == []


def test_lab_trends_show_a_slow_slide():
    visits = [measured(30 * n, albumin=44 - 2 * n, platelets=200 * 1.2**n, lymphocytes=2 / 1.2**n) for n in range(5)]
    last = run_track(TRACK, [record for visit in visits for record in visit])["lab_trend"][-1]
    assert (last["albumin_fall"], last["plr_ratio"], last["hemoglobin_fall"]) == (6, pytest.approx(1.44**3, 1e-4), None)
    assert run_track(TRACK, measured(albumin=44) + measured(181, albumin=30))["lab_trend"] == []


def test_lab_rules_sit_above_real_retest_noise():
    trends = []
    for row in pd.read_csv(shared_data("nutrition/nhanes_retest_2001_2002.csv")).dropna().itertuples():
        first = measured(0, albumin=row.albumin_1, hemoglobin=row.hgb_1, platelets=row.plr_1, lymphocytes=1)
        second = measured(14, albumin=row.albumin_2, hemoglobin=row.hgb_2, platelets=row.plr_2, lymphocytes=1)
        trends.append(run_track(TRACK, first + second)["lab_trend"][-1])
    assert len(trends) > 390
    for rule in (rule for rule in RULES.values() if rule["on"] == "lab_trend"):
        limit = float(str(rule["above"]).split()[0])
        assert np.mean([trend[rule["field"]] > limit for trend in trends]) < 0.01


def test_every_nhanes_row_gives_the_files_plr_and_ffmi():
    table = pd.read_csv(shared_data("nutrition/nhanes_1999_2004_adults.csv"))
    columns = {
        "height": "height_cm",
        "weight": "weight_kg",
        "fat_free_mass": "ffm_dxa_kg",
        "albumin": "albumin_g_l",
        "hemoglobin": "hgb_g_l",
        "platelets": "platelets_1e9_l",
        "lymphocytes": "lymphocytes_1e9_l",
    }
    people = ({signal: row[name] for signal, name in columns.items()} for row in table.to_dict("records"))
    found = pd.DataFrame(risk(measured(**{k: v for k, v in one.items() if not np.isnan(v)})) for one in people)
    assert len(found) == 12_511
    np.testing.assert_allclose(found.plr, table.plr, atol=0.0051)
    np.testing.assert_allclose(found.ffmi, table.ffmi_dxa, atol=0.01)
