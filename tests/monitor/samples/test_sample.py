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
