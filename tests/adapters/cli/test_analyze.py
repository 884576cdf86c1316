import numpy as np
import pandas as pd
import pytest
from support import START, cli, printed

from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.samples.sample import parse_sample
from physiostream.simulators.leptin import feed

NIGHT = ("--sleep", "23:00-07:30", "--timezone", "UTC")


def people(seed):
    rng = np.random.default_rng(seed)
    return [[record | {"subject": f"p{number}"} for record in feed(rng, 0, START, 1)] for number in range(2)]


def write(path, seed):
    pd.concat(map(pd.DataFrame, people(seed))).to_csv(path, index=False)
    return path


def test_two_files_are_two_visits_and_the_store_gives_what_its_file_does(tmp_path):
    files = write(tmp_path / "placebo.csv", 0), write(tmp_path / "drug.csv", 1)
    with files[1].open("a") as file:
        file.write(f"leptin,{START + 1},5,kg,p0\n")
    tests = printed("analyze", *files, "--visits", *NIGHT, "--out", tmp_path / "visits", status=1)
    both = [(test["within"], test["first"], test["second"]) for test in tests if test["estimator"] == "both"]
    assert both == [
        *((visit, "wake", "sleep") for visit in ("placebo", "drug")),
        *((window, "placebo", "drug") for window in ("wake", "sleep")),
    ]
    page = (tmp_path / "visits/report.html").read_text()
    assert page.count("<img ") == page.count('<img src="data:image/png') == 3 + 4
    assert pd.read_csv(tmp_path / "visits/states.csv")["time"][0] == "2026-01-01T09:00:00Z"

    with open_exclusive(tmp_path / "store") as database:
        store = Store(database)
        for records in people(0):
            store.append_samples([parse_sample(record) for record in records])
        store.commit()
        stored = printed("analyze", "--data", tmp_path / "store", *NIGHT, "--out", tmp_path / "stored")
    assert [test | {"within": "placebo"} for test in stored] == [test for test in tests if test["within"] == "placebo"]


@pytest.mark.parametrize(("options", "cause"), [(["--visits"], "two files"), (["--data", "."], "not both")])
def test_options_that_make_no_sense_are_refused(tmp_path, options, cause):
    done = cli("analyze", tmp_path / "day.csv", *options)
    assert done.returncode == 2
    assert cause in done.stderr
