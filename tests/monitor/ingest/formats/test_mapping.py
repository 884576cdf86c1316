import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub
from pydantic import ValidationError

from physiostream.monitor.ingest.formats.mapping import DeviceMapping

TABLE = {"topic": "acme/+", "subject": "$topic[1]", "signal": "glucose", "time": "$.t", "value": "$.v", "unit": "mg/dL"}


def items(document, **changes):
    found = DeviceMapping(**TABLE | changes).records("acme/p01", document)
    return [getattr(item, "reason", item) for item in found]


def test_a_list_of_several_signals_from_a_known_serial_number():
    document = {"sn": 42, "t": "1767344400", "log": [{"k": "GLU", "v.x": [0, 99]}, {"k": "BAT"}, {"k": "GLU"}]}
    changes = {"each": "$.log", "signal": "@.k", "value": "@['v.x'][-1]", "subject": "$.sn", "device": "$.sn"}
    changes |= {"signals": {"GLU": "glucose"}, "subjects": {"42": "p07"}}
    record = {"subject": "p07", "signal": "glucose", "time": 1767344400, "value": 99, "unit": "mg/dL", "device": "42"}
    assert items(document, **changes) == [record, None, "missing_field"]
    assert items(document | {"sn": 43}, **changes)[0] == "bad_subject"


def test_a_missing_value_is_refused_unless_it_is_optional():
    assert items([{"t": 1}, 7]) == ["missing_field"] * 2
    assert items({"t": 1}, optional=True) == [None]


def test_other_fields_are_carried():
    [record] = items({"t": 1, "v": 2, "n": 3}, fields={"seq": "$.n"})
    assert record["seq"] == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"topic": "a/#/b"}, "MQTT filter"),
        ({"value": "$.a..b"}, "not a path"),
        ({"value": "v"}, "must be a path"),
        ({"signal": "sugar"}, "none of"),
        ({"unit": "kg"}, "not a unit"),
        ({"unit": None}, "both value and unit"),
        ({"time": None}, "time is missing"),
        ({"subject": "a b"}, "letters, digits"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValidationError, match=cause):
        DeviceMapping(**TABLE | change)


@given(
    st.lists(st.sampled_from(["a", "b", "+"]), max_size=3),
    st.sampled_from(["a", "+", "#"]),
    st.lists(st.sampled_from(["a", "b", "$SYS", ""]), min_size=1, max_size=4).map("/".join),
)
def test_topics_match_as_paho_matches_them(levels, last, topic):
    wanted = "/".join([*levels, last])
    assert DeviceMapping(**TABLE | {"topic": wanted}).matches(topic) == topic_matches_sub(wanted, topic)
