import json

import pytest
from file_support import EXAMPLES, as_csv, brief, example_rows, read, saved
from hypothesis import given
from hypothesis import strategies as st
from support import shared_data

from physiostream.adapters.errors import UserError
from physiostream.monitor.times import MINUTE

BERLIN = {"subject": "p", "timezone": "Europe/Berlin"}


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("clarity_g5_tab.txt", 380, ("2018-11-01T04:02:05Z", 115)),
        ("clarity_g6.csv", 872, ("2024-03-16T06:21:46Z", 234)),
        ("libreview_us.csv", 398, ("2021-05-30T20:59:00Z", 69)),
        ("nightscout_entries.json", 200, ("2026-04-05T20:30:29Z", 162)),
    ],
)
def test_real_exports(name, count, first):
    items = brief(read(shared_data(f"exports/{name}"), subject="p", timezone="America/New_York"))
    assert (len(items), items[0]) == (count, first)
    assert not any(isinstance(item, str) for item in items)


@pytest.mark.parametrize(
    ("name", "cause"), [("libreview_ambiguous_dates.csv", "--date-order"), ("libreview_no_glucose.csv", "no glucose")]
)
def test_real_exports_that_need_a_message(name, cause):
    with pytest.raises(UserError, match=cause):
        read(shared_data(f"exports/{name}"), **BERLIN)


def test_libreview_gives_history_scans_and_strips_but_not_ketones():
    *history, scan, strip = read(EXAMPLES / "libreview_de.csv", **BERLIN)
    assert [(sample.time - history[0].time) // MINUTE for sample in history] == list(range(0, 165, 15))
    assert [round(sample.value / 18.0156, 3) for sample in (history[0], scan, strip)] == [6.1, 4.6, 5.3]
    assert scan.time == history[-1].time
    assert len({history[-1].device, scan.device, strip.device}) == 3


def test_clarity_gives_only_the_sensors_values():
    samples = read(EXAMPLES / "clarity.csv", **BERLIN)
    assert [(sample.value, sample.censored) for sample in samples] == [
        (58, None),
        (47, None),
        (40, "below"),
        (55, None),
    ]


@given(
    name=st.sampled_from(["clarity.csv", "libreview_de.csv"]),
    alphabet=st.sampled_from(["bcfjqvwxy", "бвджзфцч", "αβγδθξψ", "記録値時刻"]),
    newest_first=st.booleans(),
    data=st.data(),
)
def test_an_export_reads_in_a_language_that_we_have_never_seen(tmp_path_factory, name, alphabet, newest_first, data):
    def word():
        return data.draw(st.text(alphabet, min_size=3, max_size=8))

    rows = example_rows(name)
    top = 0 if name == "clarity.csv" else 1
    kept = ("mg/dL/min", "mg/dL", "mmol/L")
    header = [f"{word()} {next((unit for unit in kept if unit in cell), '')}" for cell in rows[top]]
    words = {"EGV": word() + "1", "Calibration": word() + "2", "Carbs": word() + "3"}
    words["Low"] = data.draw(st.sampled_from(["Niedrig", "Nivel bajo", "Låg", "Низкий"]))
    body = [[words.get(cell, cell) for cell in row] for row in rows[top + 1 :]]
    text = as_csv([*rows[:top], header, *(body[::-1] if newest_first else body)], delimiter=";")
    samples = read(saved(tmp_path_factory.mktemp("language"), text), **BERLIN)
    assert sorted(brief(samples)) == sorted(brief(read(EXAMPLES / name, **BERLIN)))


def test_the_desktop_softwares_libre_file(tmp_path):
    text = (
        "EXAMPLE NAME\nID\tTime\tRecord Type\tHistoric Glucose (mg/dL)\tScan Glucose (mg/dL)\n"
        "7\t2026/01/02 10:00\t0\t99\t\n8\t2026/01/02 10:07\t1\t\tHI\n"
    )
    samples = read(saved(tmp_path, text), **BERLIN)
    assert [(sample.value, sample.device) for sample in samples] == [(99, "libre"), (400, "libre")]


def test_a_chemistry_panel_is_not_taken_for_libreview(tmp_path):
    header = ["time", "visit", *(f"lipid{n} mg/dL" for n in range(12))]
    with pytest.raises(UserError, match="no column holds a known signal"):
        read(saved(tmp_path, as_csv([header, ["2026-01-02 10:00", 1, *[150] * 12]])), **BERLIN)


@pytest.mark.parametrize("name", ["clarity.csv", "libreview_de.csv"])
def test_no_name_leaves_an_export_and_two_exports_are_not_merged(tmp_path, name):
    assert "EXAMPLE" not in str(read(EXAMPLES / name, **BERLIN))
    with pytest.raises(UserError, match="a second export") as error:
        read(saved(tmp_path, (EXAMPLES / name).read_text("utf-8") * 2), **BERLIN)
    assert "EXAMPLE" not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        '[{"type": "cal", "slope": 1}, {"sgv": 5, "date": 1767344100000}, {"sgv": 104, "date": 1767344400000}]',
        '{"sgv": {"$numberInt": "104"}, "date": {"$numberLong": "1767344400000"}, "units": "mmol"}',
        '{"status": 200, "result": [{"sgv": "104", "dateString": "2026-01-02T10:00:00.000+0100"}]}',
        '"2026-01-02T09:00:00.000Z"\t1767344400000\t104\t"Flat"\t"share2"',
        "type,sgv,date,dateString\nsgv,104,1.76734E+12,2026-01-02T09:00:00Z\nmbg,,1.76734E+12,2026-01-02T09:01:00Z",
    ],
)
def test_nightscout_layouts(tmp_path, text):
    assert brief(read(saved(tmp_path, text, "entries"), subject="p")) == [("2026-01-02T09:00:00Z", 104)]


@given(st.lists(st.integers(39, 401), min_size=1, max_size=5))
def test_nightscout_values_stop_at_the_sensors_range(tmp_path_factory, values):
    entries = [{"sgv": value, "date": 1767344400000, "device": "Aa's phone"} for value in [39, 401, *values]]
    samples = read(saved(tmp_path_factory.mktemp("entries"), json.dumps(entries)), subject="p")
    assert [sample.value for sample in samples] == [40, 400, *(min(max(value, 40), 400) for value in values)]
    assert [sample.censored for sample in samples[:2]] == ["below", "above"]
    assert "Aa" not in samples[0].device


@pytest.mark.parametrize("form", ["json", "csv"])
@pytest.mark.parametrize(
    ("sgv", "device", "is_low"),
    [
        *((sgv, "share2", False) for sgv in (0, 1, 5, 9, 10, 12, "1.2E+01")),
        *((sgv, "share2", True) for sgv in (13, 25, 37, 38)),
        (37, "xDrip-DexcomG5", True),
        (38, "xDrip-DexcomG5", False),
    ],
)
def test_nightscout_tells_a_low_from_an_error_code(tmp_path, form, sgv, device, is_low):
    entries = [{"sgv": value, "date": 1767344400000, "device": device} for value in (56, sgv)]
    text = json.dumps(entries) if form == "json" else as_csv([entries[0], *(entry.values() for entry in entries)])
    samples = read(saved(tmp_path, text, "entries"), subject="p")
    assert [(sample.value, sample.censored) for sample in samples[1:]] == [(40, "below")] * is_low
