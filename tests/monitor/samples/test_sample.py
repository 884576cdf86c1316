import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import START
from timeline import Timeline

from physiostream.monitor.samples.sample import RefusedError, parse_sample, to_record
from physiostream.monitor.samples.signals import SIGNALS

GOOD = {"signal": "leptin", "time": "2026-01-01T09:00:00Z", "value": 31.2, "unit": "ng/mL"}


@pytest.mark.parametrize(
    ("signal", "value", "unit", "stored"),
    [  # by the factors that clinical laboratories publish
        ("leptin", 31.2, "µg/L", 31.2),
        ("leptin", 1, "nmol/L", 16.0),
        ("cortisol", 10, "ug/dL", 275.9),
        ("glucose", 5.55, "mmol/l", 100),
        ("glucose", 1, "g/L", 100),
        ("insulin", 60, "pmol/L", 10),
        ("insulin", 10, "µU/mL", 10),
        ("insulin", 10, "u[IU]/mL", 10),
        ("glp1", 33, "pg/mL", 10),
        ("hemoglobin", 8, "mmol/L", 128.9),
        ("albumin", 4.2, "g/dL", 42),
        ("platelets", 250, "10*3/uL", 250),
        ("lymphocytes", 1800, "/mm³", 1.8),
        ("weight", 154, "[lb_av]", 69.85),
        ("height", 1.7, "m", 170),
        ("hunger", 6.5, "cm", 65),
        ("stride", 1100, "ms", 1.1),
    ],
)
def test_units_convert(signal, value, unit, stored):
    sample = parse_sample(GOOD | {"signal": signal, "value": value, "unit": unit}, "p01")
    assert sample.value == pytest.approx(stored, rel=2e-3)


def measured(text):
    signal, value, unit = text.split()
    return GOOD | {"signal": signal, "value": value, "unit": unit}


@pytest.mark.parametrize(
    "text",
    [
        *(f"glucose {value} mg/dL" for value in (18, 17, 12, 10, 19.8, "<10", "<5", 1800, ">2000")),
        *(f"glucose {value} mmol/L" for value in (1.1, 0.7, 0.5, 0.33, "<1.1", "<0.1", ">111")),
        *("albumin 7 g/L", "albumin 0.5 g/dL", "albumin <5 g/L", "hemoglobin 20 g/L", "hemoglobin 1.4 g/dL"),
        *("hemoglobin 27 g/dL", "weight 3.2 kg", "weight 15 lb", "height 45 cm", "platelets 6000 10*9/L"),
        *("lymphocytes 700 10*9/L", "lymphocytes >1000 10*9/L", "cortisol 14000 nmol/L", "insulin 20000 mU/L"),
        *("leptin >2000 ng/mL", "cck >1000 pmol/L"),
    ],
)
def test_an_ill_persons_value_is_accepted_and_survives_being_exported(text):
    sample = parse_sample(measured(text), "p01")
    assert parse_sample(to_record(sample)) == sample


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        *((f"glucose {value} mg/dL", "mmol/L") for value in (5.6, 6, 10.4, 11.2, 12.5, 15.6, 17.9, ">11.1")),
        *((f"glucose {value} mmol/L", "mg/dL") for value in (100, 250, "<100", ">180", ">300", ">600")),
        *((f"glucose {value} mg/dL", None) for value in (0, "<0", -5, 9999, ">1e300")),
        *(("glucose 0 mmol/L", None), ("hunger 101 mm", None), ("albumin 4.2 g/L", "g/dL"), ("albumin 42 g/dL", "g/L")),
        *(("hemoglobin 13.5 g/L", "g/dL"), ("height 1.7 cm", "m"), ("weight 70000 kg", "g")),
        *(("cortisol 400 ug/dL", "nmol/L"), ("insulin 10 U/L", "m[IU]/L"), ("leptin 31200 ng/mL", "pg/mL")),
        *(("lymphocytes 1800 10*9/L", "/uL"), ("platelets 250000 10*9/L", "/uL"), ("stride 1100 s", "ms")),
    ],
)
def test_a_mixed_up_unit_is_refused_with_a_hint(text, hint):
    with pytest.raises(RefusedError) as refusal:
        parse_sample(measured(text), "p01")
    assert refusal.value.reason == "impossible_value"
    assert str(refusal.value).partition("; ")[2] == (f"is the unit {hint}?" if hint else "")


@given(st.floats(0.06, 1.2), st.sampled_from(["", "<", ">"]))
def test_the_lowest_glucose_survives_being_exported(value, bound):
    sample = parse_sample(measured(f"glucose {bound}{value} mmol/L"), "p01")
    assert parse_sample(to_record(sample)) == sample


@pytest.mark.parametrize(("value", "unit"), [(12, "mg/dL"), (0.5, "mmol/L")])
@pytest.mark.parametrize("standard", ["", "/senml", "/fhir", "/omh"])
def test_the_lowest_glucose_is_urgent_in_every_format(standard, value, unit):
    quantity, time, line = {"value": value, "unit": unit}, GOOD["time"], Timeline()
    observation = {"resourceType": "Observation", "status": "final", "code": {"coding": [{"code": "glucose"}]}}
    bodies = {
        "": {"signal": "glucose", "time": time, **quantity},
        "/senml": [{"n": "glucose", "v": value, "u": unit}],
        "/fhir": observation | {"effectiveDateTime": time, "valueQuantity": quantity},
        "/omh": {"blood_glucose": quantity, "effective_time_frame": {"date_time": time}},
    }
    line.send(bodies[standard], subject=f"p01{standard}")
    assert line.alerts() == [("firing", "urgent")]
    (forecast,) = line.told("reading", name="glucose_forecast")
    assert all(0 < point["low"] <= forecast["value"] <= point["value"] < 20 for point in forecast["points"][:1])


@pytest.mark.parametrize("time", ["2026-01-01T10:00:00+01:00", "2026-01-01 09:00:00.0002z", START, START / 1000])
def test_every_way_to_write_a_time(time):
    assert parse_sample(GOOD | {"time": time}, "p01").time == START


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"value": float("inf")}, "not_a_number"),
        ({"value": "lots"}, "not_a_number"),
        ({"value": True}, "bad_field"),
        ({"value": -1}, "impossible_value"),
        ({"unit": None}, "missing_field"),
        ({"time": "yesterday"}, "bad_time"),
        ({"time": float("nan")}, "time_out_of_range"),
        ({"subject": "p02"}, "bad_subject"),
        ({"device": "x" * 1000}, "bad_field"),
        ({"signal": "tap"}, "missing_field"),
        ({"signal": "meal", "value": 60, "unit": "g"}, "bad_field"),
        ({"signal": "profile", "time_zone": "Europe/Paris"}, "bad_field"),
        ({"signal": "profile", "timezone": "Paris"}, "bad_field"),
    ],
)
def test_a_refusal_names_its_cause(change, reason):
    with pytest.raises(RefusedError) as refusal:
        parse_sample(GOOD | change, "p01")
    assert refusal.value.reason == reason


@given(st.floats(0, 1000), st.sampled_from(["", "<", ">"]), st.integers(START, 2 * START), st.text(max_size=9))
def test_a_sample_survives_being_exported(value, bound, time, device):
    sample = parse_sample(GOOD | {"value": f"{bound}{value}", "time": time, "device": device}, "p01")
    assert parse_sample(to_record(sample)) == sample


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(list(SIGNALS)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
KEYS = st.sampled_from([*GOOD, "subject", "device", "seq", "boot", "uptime", "action", "foods", "answers"])


@pytest.fixture(scope="module")
def line():
    return Timeline()


@given(st.lists(st.dictionaries(KEYS, JSON, max_size=2).map(GOOD.__or__) | JSON, max_size=30), st.uuids())
def test_no_junk_sinks_a_good_sample_in_its_batch(line, batch, subject):
    line.send([*batch, GOOD | {"device": "the last one"}], subject=subject.hex)
    assert "the last one" in [sample.device for sample in line.store.samples(subject.hex, "leptin")]
