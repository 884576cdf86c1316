"""Simulate a feed for each track, and provide the helpers that the speed benchmarks share."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.engine import Clock
from physiostream.monitor.events import Record
from physiostream.monitor.times import DAY, stamp
from physiostream.simulators.cohort import KINDS

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))  # for its brokers and engine processes

START = 1_420_070_400_000  # 2015, so that the longest feed is still in the past
TRACKS = {
    "glucose": ("metabolism", {"glucose"}, 288),
    "leptin": ("leptin", {"leptin"}, 140),
    "hormones": ("metabolism", {"glp1", "cck", "pyy", "ghrelin", "insulin"}, 8),
    "meals": ("metabolism", {"meal"}, 3),
    "taps": ("motor", {"tap"}, 25),
    "gait": ("motor", {"stride"}, 100),
    "nutrition": ("nutrition", {"weight", "albumin", "hemoglobin", "platelets", "lymphocytes"}, 1),
}
"""This maps each track to its simulator, its signals, and about how many samples a day they produce."""
_DISTINCT_PEOPLE = 3
encode = msgspec.json.Encoder().encode


@cache
def _person(track: str, index: int, count: int, seed: int) -> list[Record]:
    kind, signals, a_day = TRACKS[track]
    days, records = min(math.ceil(count / a_day) + 1, 60), []
    while len(records) < count:  # a long feed is several short lives, one after another
        start = records[-1]["time"] // DAY * DAY + DAY if records else START
        life = KINDS[kind](np.random.default_rng([seed, index, len(records)]), 3 * index, start, days)
        records += [record for record in life if record["signal"] in signals]
    return records[:count]


def people(track: str, subjects: int, count: int, seed: int) -> dict[str, list[Record]]:
    """Return `count` samples for each subject. Subjects reuse a few simulated recordings; the engine cannot tell."""
    lives = [
        [record | {"time": stamp(record["time"])} for record in _person(track, index, count, seed)]
        for index in range(_DISTINCT_PEOPLE)
    ]
    return {f"{track}{number}": lives[number % _DISTINCT_PEOPLE] for number in range(subjects)}


def messages(cohort: dict[str, list[Record]], each: int, first: int = 0) -> Iterator[tuple[str, bytes]]:
    """Build messages of `each` samples, with the subjects taking turns."""
    for start in range(first, len(next(iter(cohort.values()))), each):
        for subject, records in cohort.items():
            yield subject, encode(records[start : start + each] if each > 1 else records[start])


def write_file(path: Path, cohort: dict[str, list[Record]]) -> Path:
    with path.open("wb") as file:
        for records in zip(*cohort.values(), strict=True):
            file.writelines(
                encode({"subject": who, **record}) + b"\n" for who, record in zip(cohort, records, strict=True)
            )
    return path


@contextmanager
def stored_engine(clock: Clock = "wall") -> Iterator[tuple[Processor, Path]]:
    with TemporaryDirectory() as folder, open_exclusive(data := Path(folder, "data")) as database:
        (processor := Processor(Config(), Store(database), clock)).engine.warm_up()
        yield processor, data


def take(processor: Processor, feed: Iterator[tuple[str, bytes]], at_once: int = 1000) -> float:
    """Return the seconds taken to decode, estimate and commit."""
    total = 0.0
    for some in in_batches(feed, at_once):
        incoming = [Incoming(f"physio/in/{subject}", payload) for subject, payload in some]
        total += seconds(partial(processor.transact, partial(processor.intake.take, incoming)))
    return total


def in_batches(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, size)), [])


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def print_table(title: str, header: list[str], rows: Iterator[list[object]] | list[list[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = [f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
