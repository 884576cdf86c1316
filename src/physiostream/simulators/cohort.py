"""Merge simulated people into one feed. The same seed makes the same feed."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from physiostream.monitor.times import stamp
from physiostream.simulators import leptin, metabolism, motor, nutrition
from physiostream.simulators.faults import with_faults

KINDS = {"leptin": leptin.feed, "metabolism": metabolism.feed, "motor": motor.feed, "nutrition": nutrition.feed}


class Sent(NamedTuple):
    """This is one message from a simulated device."""

    at: int
    """The device sends it at this time. With faults, that may be long after the sample's time."""
    subject: str
    payload: bytes


def cohort(
    subjects: int, start: int, days: float, seed: int, kinds: Sequence[str] = tuple(KINDS), *, faults: bool = False
) -> Iterator[Sent]:
    """Return the messages of `subjects` people in the order in which they are sent.

    People take `kinds` in turn. Their ids start with `sim-`, so that nobody takes them for real.
    """
    people = [(kinds[number % len(kinds)], number // len(kinds)) for number in range(subjects)]
    return heapq.merge(*(person(*who, start, days, seed, faults=faults) for who in people), key=lambda sent: sent.at)


def person(kind: str, index: int, start: int, days: float, seed: int, *, faults: bool = False) -> Iterator[Sent]:
    """Return one person's messages in the order in which they are sent."""
    subject, rng = f"sim-{kind}-{index + 1:02}", np.random.default_rng([seed, list(KINDS).index(kind), index])
    records = KINDS[kind](rng, index, start, days)
    sends = with_faults(rng, records) if faults else [(record["time"], record) for record in records]
    # Encoded now, since a whole cohort waits in memory and bytes are a fifth of the size.
    encode = msgspec.json.Encoder().encode
    payloads = [encode({"subject": subject, **record, "time": stamp(record["time"])}) for _, record in sends]
    return map(Sent, np.array([at for at, _ in sends]).tolist(), [subject] * len(sends), payloads)
