"""Add the faults of real devices to a clean feed. Every clean sample still arrives, so the right result stays known."""

from collections.abc import Iterator

import numpy as np

from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import DAY, HOUR, MINUTE, SECOND

Send = tuple[int, Record]
"""This pairs the time at which a record is sent with the record."""

_SAMPLES_BETWEEN_OUTAGES = 300
_FAULTY_SHARE = 0.03
_LAB_DELAY_MS = 10 * DAY
_LABS = ("albumin", "hemoglobin", "platelets", "lymphocytes")


def with_faults(rng: np.random.Generator, records: list[Record]) -> list[Send]:
    """Return `records` in the order of sending, with outages, late lab results, duplicates and bad samples added."""
    sends: list[Send] = []
    back_at, newest_first = 0, False
    for record in records:
        time = record["time"]
        if time > back_at and rng.random() < 1 / _SAMPLES_BETWEEN_OUTAGES:
            back_at, newest_first = time + round(rng.uniform(0.5, 12) * HOUR), rng.random() < 0.5
        at = time
        if time <= back_at:  # out of reach: the backlog follows, in either order
            at = back_at + ((back_at - time) // SECOND if newest_first else 0)
        elif record["signal"] in _LABS and rng.random() < 0.2:
            at += _LAB_DELAY_MS
        sends.append((at, record))
        if rng.random() < _FAULTY_SHARE:
            extras = list(_faulty_copies(record))
            sends.append((at + round(rng.uniform(1, 30) * MINUTE), extras[rng.integers(len(extras))]))
    return sorted(sends, key=lambda send: send[0])


def _faulty_copies(record: Record) -> Iterator[Record]:
    yield record  # sent twice
    yield record | {"time": record["time"] + 50 * 365 * DAY}
    yield record | {"time": 42 * SECOND}  # a clock that was never set
    yield record | {"signal": "battery"}
    if "value" in record:
        yield record | {"value": None}
        yield record | {"unit": "counts"}
        yield record | {"value": record["value"] * 0.9 + 0.1}  # the same identity with another value
    if SIGNALS[record["signal"]].streams:
        yield record | {"device": "spare", "time": record["time"] + SECOND}
    if record["signal"] == "glucose":
        yield record | {"value": 5.5, "time": record["time"] + 1}  # mmol/L labelled mg/dL
        yield record | {"value": "Low", "device": "spare", "time": record["time"] + SECOND}
