import pandas as pd
import pytest
from file_support import as_csv, saved
from hypothesis import example, given
from hypothesis import strategies as st
from support import shared_data

from physiostream.adapters.errors import UserError
from physiostream.adapters.files import read_table


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    text = "Foods\n\nID;Food Name;Energy;GI\n;;kJ;%\n007;Crème;1.250,5;55\n\n008;Rice;1.100;n/a\nTotal;;2350,5;\n"
    table = read_table(saved(tmp_path, text, encoding="cp1252"))
    assert table.drop(columns="gi").to_dict("index") == {
        5: {"id": "007", "food_name": "Crème", "energy": 1250.5},
        7: {"id": "008", "food_name": "Rice", "energy": 1100},
    }
    assert table.gi.isna().tolist() == [False, True]


def test_a_stray_word_stays_for_the_caller_to_name(tmp_path):
    table = read_table(saved(tmp_path, "a;b\n1;2\n3;about 4\n5;6,5"))
    assert table.b.to_dict() == {2: "2", 3: "about 4", 4: "6.5"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("a,b,A\n1,2,3", "two columns"), ("a,b\n1,2,5", "row 2"), ("a;b\n950;1.050", "row 2, column 2")],
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_table(saved(tmp_path, text))


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=9), st.sampled_from([".,", ",.", ", ", ".'"]))
@example([10**8, 10**8], ".,")
def test_numbers_read_back_in_any_locale(tmp_path_factory, hundredths, marks):
    local = str.maketrans(".,", marks)
    rows = [["name", "value"], *(["x", f"{number / 100:,.2f}".translate(local)] for number in hundredths)]
    table = read_table(saved(tmp_path_factory.mktemp("locale"), as_csv(rows, delimiter=";")))
    assert table.value.tolist() == [number / 100 for number in hundredths]


@pytest.mark.parametrize("name", ["gut-hormones/trials.csv", "huntington/gait_subjects.csv"])
def test_clean_tables_read_as_pandas_reads_them(name):
    path = shared_data(name)
    expected = pd.read_csv(path)
    pd.testing.assert_frame_equal(read_table(path).reset_index(drop=True), expected, check_dtype=False)
