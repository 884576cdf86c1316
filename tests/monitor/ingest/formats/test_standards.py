import json
from contextlib import suppress

import pytest
from file_support import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st
from support import shared_data

from physiostream.monitor.ingest.formats import FORMATS, senml
from physiostream.monitor.samples.sample import RefusedError, parse_sample, to_record

NOW = 1_767_344_400_000
NINE = "2026-01-02T09:00:00Z"


def outcome(name, document, *keys):
    """Each item as None, its reason, or the wanted fields of its sample."""

    def one(item):
        try:
            if isinstance(item, RefusedError):
                raise item
            return item and tuple(to_record(parse_sample(item, "p")).get(key) for key in keys or ("time", "value"))
        except RefusedError as refusal:
            return refusal.reason

    return [one(item) for item in FORMATS[name](document, NOW)]


def observation(code="2339-0", system="http://loinc.org", **more):
    return {
        "resourceType": "Observation",
        "status": "final",
        "code": {"coding": [{"system": "urn:other", "code": "x"}, {"system": system, "code": code}]},
        "effectiveDateTime": NINE,
        "valueQuantity": {"value": 99, "unit": "for display", "code": "mg/dL"},
    } | more


@pytest.mark.parametrize("name", ["ex3", "ex5", "ex6"])
def test_senml_resolves_as_the_rfc_does(name):
    pack, expected = (
        json.loads(shared_data(f"wire-formats/senml/{name}{end}").read_text()) for end in (".json", ".resolved.json")
    )
    assert list(senml.resolve(pack, NOW)) == expected


@given(st.lists(st.tuples(st.integers(-9999, 0), st.integers(0, 500)), min_size=1), st.integers(0, 99), st.booleans())
def test_senml_base_fields_change_nothing(points, base, relative):
    plain = [{"n": "dev/leptin", "t": NOW // 1000 + t, "v": v, "u": "ng/mL"} for t, v in points]
    based = [{"bn": "dev/", "bt": 0 if relative else NOW // 1000, "bv": base, "bu": "ng/mL", "unknown": 1}]
    based += [{"n": "leptin", "t": t, "v": v - base} for t, v in points]
    assert FORMATS["senml"](based, NOW) == FORMATS["senml"](plain, NOW)
    assert outcome("senml", based, "value", "device") == [(v, "dev") for _, v in points]


def test_senml_faults_of_one_record():
    pack = [{"n": "glucose", "vs": "Low", "u": "mg/dL"}, {"n": "temp", "v": 1}, {"n": "leptin", "v": 1}]
    pack += [{"n": "leptin", "v": 1, "u": "ng/mL", "t": NOW}, {"n": "meal", "v": 1}, {"n": "leptin ", "v": 1}]
    assert outcome("senml", pack) == [(NINE, "<40.0"), None, "missing_field", "bad_time", "unsupported", "bad_field"]


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("senml", [{"n": "leptin", "v": 1}, {"bver": 11}]),
        ("senml", [{"n": "leptin", "v": 1, "must_": 1}]),
        ("senml", {"n": "leptin"}),
        ("fhir", {"signal": "leptin"}),
        ("fhir", [observation(subject={"reference": f"Patient/{one}"}) for one in "ab"]),
        ("fhir", [observation(subject={"identifier": {"value": one}}) for one in "ab"]),
    ],
)
def test_whole_payloads_are_refused_before_any_item(name, document):
    with pytest.raises(RefusedError):
        FORMATS[name](document, NOW)


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        (observation(), ("glucose", 99, None)),
        (observation(status="corrected"), ("glucose", 99, "correct")),
        (observation(status="entered-in-error", valueQuantity=None), ("glucose", None, "retract")),
        (observation(status="cancelled"), "no_result"),
        (observation(modifierExtension=[{"url": "urn:x"}]), "unsupported"),
        (observation(valueQuantity={"value": 40, "comparator": "<=", "code": "mg/dL"}), ("glucose", "<40.0", None)),
        (observation(effectiveDateTime=None, issued=NINE), "missing_field"),
        (observation(effectiveDateTime="2026-01"), "bad_time"),
        (observation("GLP-1", "urn:lab", valueQuantity={"value": 9, "unit": "pmol/L"}), ("glp1", 9, None)),
        (observation("2339-0", "urn:lab"), None),
        (observation("736-9"), None),
        (observation(focus=[{"reference": "Patient/other"}]), None),
        (observation("panel", component=[observation()]), ("glucose", 99, None)),
    ],
)
def test_fhir_observations(resource, expected):
    assert outcome("fhir", resource, "signal", "value", "action") == [expected]


def test_a_bundle_knows_a_patient_by_any_reference_and_survives_a_bad_entry():
    references = ["Patient/a", "urn:uuid:1", "https://example.org/fhir/Patient/a/_history/2"]
    entries = [{"fullUrl": "urn:uuid:1", "resource": {"resourceType": "Patient", "id": "a"}}, {"request": {}}]
    entries += [{"resource": observation(subject={"reference": reference})} for reference in references]
    entries.append({"resource": observation(status=7)})
    assert outcome("fhir", {"resourceType": "Bundle", "entry": entries}) == [(NINE, 99)] * 3 + ["malformed"]


@pytest.mark.parametrize(
    ("frame", "more", "expected"),
    [
        ({"date_time": "2026-01-02T09:00:00"}, {}, (NINE, 99)),
        (
            {"time_interval": {"end_date_time": "2026-01-02T09:05:00Z", "duration": {"value": 5, "unit": "min"}}},
            {},
            (NINE, 99),
        ),
        ({"time_interval": {"date": "2026-01-02", "part_of_day": "night"}}, {}, ("2026-01-02T00:00:00Z", 99)),
        ({"date_time": NINE}, {"descriptive_statistic": "average"}, None),
        ({"date_time": NINE}, {"specimen_source": "tears"}, None),
        ({}, {}, "missing_field"),
    ],
)
def test_open_mhealth(frame, more, expected):
    body = {"blood_glucose": {"value": 99, "unit": "mg/dL"}, "effective_time_frame": frame} | more
    assert outcome("omh", [body, {"header": {}, "body": body}]) == [expected] * 2


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("name", FORMATS)
@given(st.data())
def test_any_value_anywhere_gives_a_sample_or_a_reason(name, data):
    document = inner = json.loads((EXAMPLES / f"{name}.json").read_text())
    while True:
        key = data.draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner))))
        if not isinstance(inner[key], dict | list) or data.draw(st.integers(0, 3)) == 3:
            break
        inner = inner[key]
    inner[key] = data.draw(_JSON)
    with suppress(RefusedError):
        assert all(item is None or isinstance(item, str | tuple) for item in outcome(name, document))
