import json
import random

import numpy as np
import pytest
from support import START

from physiostream.monitor.ingest.decode import decode_fast
from physiostream.monitor.samples.sample import RefusedError, parse_sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.simulators.cohort import KINDS

ODD_VALUES = [None, True, -1, 0, 5, 1e9, 1e30, "", "<5", "Low", "mmol/L", "kcal", "p01", "p02", "retract", "correct"]
ODD_VALUES += ["2027-01-02T09:00:00", "2027-01-02T09:00:00.0005+01:00", "glucose", "meal", [], {}, "x" * 200]
ODD_KEYS = ["value", "unit", "subject", "device", "seq", "boot", "action", "time", "signal", "food", "energy_kcal"]


@pytest.fixture(scope="module")
def records():
    """Some of each signal."""
    feed = [record for kind in KINDS.values() for record in kind(np.random.default_rng(1), 0, START, 15)]
    return [record for name in SIGNALS for record in [one for one in feed if one["signal"] == name][:3]]


def test_every_simulated_record_takes_the_quick_way(records):
    assert {"meal", "tap", "profile", "nutrition_survey", "glucose"} <= {record["signal"] for record in records}
    assert decode_fast(json.dumps(records), "p01") == [parse_sample(record, "p01") for record in records]


def test_it_accepts_nothing_that_the_careful_way_refuses_or_reads_otherwise(records):
    chance, accepted, refused = random.Random(1), 0, 0
    for _ in range(10_000):
        record, subject = dict(chance.choice(records)), chance.choice(["p01", "p01", None])
        for key in chance.sample([*record, *ODD_KEYS], chance.randint(1, 2)):
            record[key] = chance.choice(ODD_VALUES)
            if chance.random() < 0.2:
                del record[key]
        quick = decode_fast(json.dumps(dict(chance.sample(list(record.items()), len(record)))), subject)
        try:
            assert quick in (None, [parse_sample(record, subject)])
            accepted += quick is not None
        except RefusedError:
            assert quick is None
            refused += 1
    assert min(accepted, refused) > 500


@pytest.mark.parametrize("text", [b"", b"null", b"[null]", b"\xff", b'{"a":' + b"[" * 100_000, b'{"signal": "meal"'])
def test_other_text_is_left_to_the_careful_way(text):
    assert decode_fast(text, "p01") is None
