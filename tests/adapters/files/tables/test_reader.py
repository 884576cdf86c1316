import io
import logging
from datetime import date, datetime, time

import openpyxl
import pytest
from file_support import EXAMPLES, as_csv, brief, example_rows, read, saved
from hypothesis import given
from hypothesis import strategies as st

from physiostream.adapters.csv_text import write_csv
from physiostream.adapters.errors import UserError
from physiostream.adapters.files import ReadOptions, read_samples
from physiostream.monitor.events import Reject
from physiostream.monitor.samples.sample import Sample, parse_sample, to_record

NINE = "2026-01-02T09:00:00Z"
LONG = "subject,time,signal,value,unit\n"


def workbook(folder, *sheets, merge=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(folder / "data.xlsx")
    return folder / "data.xlsx"


def test_a_wide_table_keeps_ids_and_converts_units():
    samples = read(EXAMPLES / "wide.csv", timezone="Europe/Paris")
    assert len(samples) == 14
    assert [(s.subject, s.signal, round(s.value, 1)) for s in samples[:3]] == [
        ("001", "glucose", 91.9),
        ("001", "ghrelin", 1310.5),
        ("001", "hunger", 72),
    ]
    assert brief(samples)[0][0] == "2026-03-12T07:00:00Z"


def test_a_lab_report_has_dates_bounds_and_other_tests(caplog):
    caplog.set_level(logging.INFO)
    samples = read(EXAMPLES / "labs.csv")
    assert [(s.signal, s.value, s.censored) for s in samples] == [
        ("albumin", 39, None),
        ("hemoglobin", 128, None),
        ("platelets", 245, None),
        ("lymphocytes", 1.45, None),
        ("leptin", 0.5, "below"),
    ]
    assert brief(samples)[0][0] == "2026-01-08T00:00:00Z"
    assert "'Sodium': 1" in caplog.text


def test_taps_are_columns_and_a_fault_names_its_own(tmp_path):
    assert read(EXAMPLES / "taps.csv")[1].details.rt == 1.125
    [reject] = read(saved(tmp_path, f"subject,time,signal,x,y,xt,yt,circles,rt\np,{NINE},tap,1,2,3,4,7,1\n"))
    assert reject.where.endswith("row 2, column 8 (circles)")


@pytest.mark.parametrize(
    "text",
    [
        f"Time,Serum Leptin [ng/mL]\n{NINE},31.5",
        f"time;leptin_ug_l\r{NINE};31,5\r",
        f"time,leptin\n,ng/mL\n{NINE},31.5",
        f"time,leptin,leptin unit\n{NINE},31500,pg/mL",
        f"time,leptin\n{NINE},31.5 ng/mL",
        f"time,name,value (ng/mL)\n{NINE},Leptin,31.5",
        f"Weight (kg),70\nExported,2026-02-01\n\nleptin ng/mL,time\n31.5,{NINE}\nTotal,\n",
        "Date,Time,Leptin (ng/mL),Born\n2026-01-02,09:00Z,31.5,1970-03-04",
        "Drawn,Hour,Leptin (ng/mL),Born,Time zone\n2 Jan 2026,10:00,31.5,1970-03-04,Europe/Paris",
        "time_utc,leptin_ng_ml\n2026-01-02 09:00,31.5",
        "Time (MM/DD/YYYY UTC-5),leptin_ng_ml\n01/02/2026 4:00 AM,31.5",
        "time,leptin_ng_ml,leptin_pg_ml\n1767344400,31.5,31400",
    ],
)
def test_ways_to_lay_out_one_sample(tmp_path, text):
    assert brief(read(saved(tmp_path, text), subject="p")) == [(NINE, 31.5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no samples"),
        (f"time,glucose\n{NINE},5.5", r"column 2 \(glucose\) has no unit"),
        (f"time,signal,value\n{NINE},glucose,99", "no unit"),
        ("time,glucose_mg_dl\n2026-01-02 09:00,99", "row 2, column 1 .*--timezone"),
        (f"time,pulse\n{NINE},60", "no column holds a known signal"),
        ("date,time,glucose_mg_dl\n2026-01-02,930,99", "times of day"),
        (f"name,time,glucose_mg_dl\nAa Bb,{NINE},99\nCc Dd,{NINE},98", "several people"),
        (f'time,ghrelin_pg_ml\n{NINE},950\n{NINE},"1,050"', "row 3, column 2 .*1.05 or 1050"),
        (f"time;ghrelin_pg_ml\n{NINE};950\n{NINE};1.050", "1.05 or 1050"),
        (f'time,glucose_mg_dl,note\n{NINE},99,"open\n{NINE},98,x', "row 2: a quote"),
        ("\0\0\0\0binary", "not text"),
        ("PK\x03\x04broken", "workbook"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        next(read_samples([saved(tmp_path, text)], ReadOptions("p")))


def test_bad_rows_are_named_and_sink_nothing_else(tmp_path):
    rows = [
        f"p,{NINE},glucose,99,mg/dL",
        f"p,{NINE},glucose,5.5,mg/dL",
        f"p,{NINE},glucoze,99,mg/dL",
        f"p,{NINE},glucose,99,cups",
        "p,2026-01-02T09:00:00,glucose,99,mg/dL",
        f"Aa Bb,{NINE},glucose,99,mg/dL",
        f"p,{NINE},glucose,5,5,mmol/L",
        "p,1.76734E+12,glucose,99,mg/dL",
        f"p,{NINE},glucose,Low,mg/dL",
    ]
    first, *rejects, last = read(saved(tmp_path, LONG + "\n".join(rows)))
    assert (first.value, last.value, last.censored) == (99, 40, "below")
    assert [(reject.reason, reject.where.split("data.csv, ")[1]) for reject in rejects] == [
        ("impossible_value", "row 3, column 4 (value)"),
        ("unknown_signal", "row 4, column 3 (signal)"),
        ("unknown_unit", "row 5, column 5 (unit)"),
        ("time_without_offset", "row 6, column 2 (time)"),
        ("bad_subject", "row 7, column 1 (subject)"),
        ("malformed", "row 8"),
        ("bad_time", "row 9, column 2 (time)"),
    ]
    assert "Aa" not in str(rejects)


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        (["ghrelin;1.050;pg/mL", "ghrelin;980,5;pg/mL"], [1050, 980.5]),
        (["ghrelin;1.050;pg/mL", "ghrelin;980.5;pg/mL"], [1.05, 980.5]),
        (["stride;1.067;s", "stride;1,067;s", "glucose;100;mg/dL"], [1.067, 1.067, 100]),
        (["ghrelin;1\N{NO-BREAK SPACE}050,5;pg/mL", "cck;< 0,5;pmol/L"], [1050.5, 0.5]),
    ],
)
def test_the_other_numbers_or_the_signals_range_settle_a_mark(tmp_path, rows, values):
    text = LONG.replace(",", ";") + "\n".join(f"p;{NINE};{row}" for row in rows)
    assert [sample.value for sample in read(saved(tmp_path, text))] == values


def test_an_id_column_names_subjects_only_if_it_repeats(tmp_path):
    def subjects(ids):
        text = "id,time,glucose_mg_dl\n" + "".join(f"{one},{NINE},99\n" for one in ids)
        return "".join(sample.subject for sample in read(saved(tmp_path, text), subject="p"))

    assert (subjects("aabb"), subjects("abcd")) == ("aabb", "pppp")


def test_a_workbook_with_a_cover_merged_ids_and_typed_cells(tmp_path):
    rows = [
        ["Study"],
        [None, "Subject", "Date", "Time", "Ghrelin (pg/mL)"],
        [None, 7, date(2026, 1, 2), time(9), 1.125],
        [None, None, datetime(2026, 1, 2), time(9, 30), 950],  # noqa: DTZ001
        [None, 8, date(2026, 1, 2), time(9), "#DIV/0!"],
    ]
    *samples, reject = read(workbook(tmp_path, [["Read me"]], rows, merge="B3:B4"), timezone="UTC")
    assert brief(samples) == [(NINE, 1.125), ("2026-01-02T09:30:00Z", 950)]
    assert {sample.subject for sample in samples} == {"7"}
    assert reject.where.endswith("sheet 3, row 5, column 5 (Ghrelin (pg/mL))")
    assert "#div/0!" in reject.message


def test_a_sheet_for_each_person_is_not_merged(tmp_path):
    sheet = [["time", "glucose mg/dL"], [NINE, 99]]
    with pytest.raises(UserError, match="different people"):
        read(workbook(tmp_path, sheet, sheet), subject="p")


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    rows = [["date", "weight kg"], [date(2026, 12, 1), 70], ["13/01/2026", 71]]
    with pytest.raises(UserError, match="swapped"):
        read(workbook(tmp_path, rows), subject="p")


@given(
    name=st.sampled_from(["long.csv", "wide.csv", "labs.csv", "taps.csv", "clarity.csv", "libreview_de.csv"]),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], [["Results, final"], []], [["Exported", "2026-11-01"], ["Site", "3"]]]),
    quoting=st.sampled_from([0, 1]),
    decimal_comma=st.booleans(),
    padding=st.integers(0, 2),
)
def test_an_example_saved_again_gives_the_same_samples(
    tmp_path_factory, name, delimiter, ending, encoding, title, quoting, decimal_comma, padding
):
    rows = [[cell.replace(".", ",") if decimal_comma else cell for cell in row] for row in example_rows(name)]
    rows = [row + [""] * padding for row in [*title, *rows, *[[]] * padding]]
    text = as_csv(rows, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    path = saved(tmp_path_factory.mktemp("again"), text, encoding=encoding)
    options = {"subject": "p", "timezone": "Europe/Berlin"}
    assert read(path, **options) == read(EXAMPLES / name, **options)


_MEASURED = st.one_of(
    st.fixed_dictionaries({"signal": st.just("ghrelin"), "unit": st.just("pg/mL"), "value": st.floats(0, 20_000)}),
    st.sampled_from(
        [
            {"signal": "stride", "value": 1.067, "unit": "s"},
            {"signal": "glucose", "value": "High", "unit": "mg/dL"},
            {"signal": "cck", "value": "<0.125", "unit": "pmol/L", "action": "correct"},
            {"signal": "glucose", "action": "retract"},
            {"signal": "tap", "action": "retract"},
            {"signal": "meal"},
            {"signal": "meal", "foods": [{"grams": 50, "gi": 70, "per_100g": {"carb_g": 48.125}}]},
            {"signal": "tap", "x": -1, "y": 2, "xt": 3, "yt": 4.125, "circles": 3, "rt": 0.5},
            {"signal": "profile", "sex": "female", "timezone": "Asia/Tokyo"},
        ]
    ),
)
_SAMPLES = st.builds(
    lambda record, subject, time, device: parse_sample(record | {"time": time, "device": device}, subject),
    _MEASURED,
    st.sampled_from(["p01", "007", "NA", "Total", "1e3"]),
    st.integers(10**12, 2 * 10**12),
    st.text("a1=-'\",;é\n", max_size=5).map(str.strip),
)


@given(st.lists(_SAMPLES, min_size=1, max_size=6))
def test_exported_samples_read_back(tmp_path_factory, samples):
    text = io.StringIO()
    write_csv(map(to_record, samples), ["subject", "time", "signal", "value", "unit", "device"], text)
    assert read(saved(tmp_path_factory.mktemp("export"), text.getvalue())) == samples


@given(st.sampled_from(sorted(EXAMPLES.iterdir())), st.data())
def test_a_damaged_file_never_crashes(tmp_path_factory, path, data):
    content = path.read_bytes()
    for _ in range(3):
        start = data.draw(st.integers(0, len(content)))
        patch = data.draw(st.sampled_from([b"", b",", b"\n", b'"', b"0", b"-", b"[", b"e9", b"\xff"]))
        content = content[:start] + patch + content[start + data.draw(st.integers(0, 9)) :]
    damaged = tmp_path_factory.mktemp("damaged") / path.name
    damaged.write_bytes(content)
    try:
        assert all(isinstance(item, Sample | Reject) for item in read(damaged, subject="p", timezone="Europe/Berlin"))
    except UserError as error:
        assert path.name in str(error)


def test_a_meal_s_value_is_kept_or_refused_and_never_dropped(tmp_path):
    rows = [f"p01,{NINE},meal,{cells}\n" for cells in ("500,kcal", "60,g", "lunch,", "NA,kcal")]
    energy, grams, *bare = read(saved(tmp_path, LONG + "".join(rows)))
    assert (energy.details.energy_kcal, grams.reason) == (500, "bad_field")
    assert [meal.details.energy_kcal for meal in bare] == [None, None]
