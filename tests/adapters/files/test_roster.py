from datetime import date

import openpyxl
import pytest

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.roster import read_roster
from physiostream.monitor.ingest.roster import Enrolment

EXPECTED = {
    "007": Enrolment("007", "Zoé", "Europe/Paris", date(2027, 1, 2), date(2027, 3, 31), ("glp1", "glucose")),
    "1E5": Enrolment("1E5"),
}


def read(tmp_path, text, order=None, encoding="utf-8"):
    (file := tmp_path / "roster.csv").write_text(text, encoding)
    return read_roster(file, order)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "subject,group,timezone,start,end,signals\n007,Zoé,Europe/Paris,2027-01-02,2027-03-31,glucose glp1\n1E5",
        "Roster\n\nParticipant ID;Name;Arm;Time zone;Start date;End date;Expected signals\n"
        "007 ;A B;Zoé;Europe/Paris;02.01.2027;31.03.2027;Glucose, GLP-1\n;;;;;;\n1E5;C D;n/a;;;;\n1E5;C D;;;;;\n",
    ],
)
def test_a_roster_as_people_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == EXPECTED


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["ID", "Start"], [101, date(2027, 1, 2)]):
        book.active.append(row)
    book.save(tmp_path / "roster.xlsx")
    assert read_roster(tmp_path / "roster.xlsx") == {"101": Enrolment("101", start=date(2027, 1, 2))}


def test_dates_that_fit_both_orders_need_the_order(tmp_path):
    with pytest.raises(UserError, match="--date-order"):
        read(tmp_path, "subject,start\np01,01/02/2027")
    assert read(tmp_path, "subject,start\np01,01/02/2027", "dmy")["p01"].start == date(2027, 2, 1)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("p01\np02", "no row names the columns"),
        ("subject,group\n", "lists nobody"),
        ("subject,grop\np01,a", "'grop' meant to be 'group'"),
        ("subject,group,Group\np01,a,b", "two columns"),
        ("subject,group\np01,a\np01,b", "row 3: p01 is listed twice"),
        ("subject,group\np01,a\nSome Name,b", "row 3: the subject is not an id"),
        ("subject,signals\np01,glucose,leptin", "row 2: the row has more cells"),
        ("subject,group\np01,ward\np02,Ward.", "row 3: is the group 'Ward.' meant to be 'ward'"),
        ("subject,signals\np01,sugar", "row 2: 'sugar' is none of"),
        ("subject,timezone\np01,Paris", "row 2: 'Paris' is not a time zone"),
        ("subject,start\np01,12", "row 2: the start is not a date"),
        ("subject,start,end\np01,2027-02-01,2027-01-01", "row 2: the end, 2027-01-01, is before"),
    ],
)
def test_a_bad_roster_is_refused_with_its_row(tmp_path, text, complaint):
    with pytest.raises(UserError, match=complaint):
        read(tmp_path, text)
