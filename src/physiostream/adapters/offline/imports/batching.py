"""Cut an import into requests so small that a running engine serves its devices between them."""

import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter

from msgspec import Struct, msgpack

from physiostream.adapters.live.requests import Answer, AnyRequest, Ask, Import, Settle, decode_request
from physiostream.adapters.store.chunks import pack_samples
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.rebuilds import DIRTY_MARKS
from physiostream.monitor.track import sample_order

SAMPLES_A_BATCH, SAMPLES_A_REQUEST = 50_000, 2000

Answers = Iterator[tuple[str, Answer]]
"""Each of the engine's answers comes after the subject that it is about."""


class Tally(Struct, tag="tally"):
    """A tally counts what became of one subject's samples."""

    subject: str | None
    new: int = 0
    duplicate: int = 0
    conflicting: int = 0
    refused: int = 0

    def add(self, answer: Answer) -> None:
        """Add the counts of one answer."""
        conflicts = sum(reject.reason == "conflict" for reject in answer.rejects)
        self.new += answer.count
        self.duplicate += answer.duplicates
        self.conflicting += conflicts
        self.refused += len(answer.rejects) - conflicts


def new_name() -> str:
    """Make a name for an import from the time. The file's name is never used, since it is often a person's."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def load(samples: Iterable[Sample], name: str, ask: Ask) -> Answers:
    """Send samples to the engine, and yield its answers.

    Subjects go one after another, so that old history costs each of them one rebuild, and not one for each batch.
    """
    with closing(sqlite3.connect("")) as waiting:  # a private file that has no name
        waiting.execute("CREATE TABLE requests (subject, size, body)")
        for batch in batches(samples):
            for subject, own in batch.items():
                for some in (own[at : at + SAMPLES_A_REQUEST] for at in range(0, len(own), SAMPLES_A_REQUEST)):
                    body = msgpack.encode(Import(subject, name, _packed(some)))
                    waiting.execute("INSERT INTO requests VALUES (?, ?, ?)", (subject, len(some), body))
        rows = waiting.execute("SELECT body, size FROM requests ORDER BY subject, rowid")
        yield from ask_in_groups(((decode_request(body), size) for body, size in rows), SAMPLES_A_BATCH, ask)


def ask_in_groups(sized: Iterable[tuple[AnyRequest, int]], samples_per_group: int, ask: Ask) -> Answers:
    """Send requests, each paired with its number of samples, in groups of about `samples_per_group` samples."""
    sized = iter(sized)
    while True:
        requests, total = [], 0
        for request, size in sized:
            requests.append(request)
            if (total := total + size) >= samples_per_group:
                break
        if not requests:
            return
        yield from zip((request.subject for request in requests), ask(requests), strict=True)


def finish_rebuilds(subjects: Iterable[str], reader: Reader, ask: Ask) -> None:
    """Bring the readings of these subjects up to date, one at a time, since a rebuild can be long."""
    for subject in {subject for subject, _, _ in DIRTY_MARKS.all(reader)}.intersection(subjects):
        ask([Settle(subject)])


def batches(samples: Iterable[Sample]) -> Iterator[dict[str, list[Sample]]]:
    """Cut time-ordered samples into batches, each grouped by subject.

    No time is in two batches, so no batch makes the next one late.
    """
    batch: list[Sample] = []
    for _, simultaneous in groupby(samples, attrgetter("time")):
        if len(batch) >= SAMPLES_A_BATCH:
            yield _by_subject(batch)
            batch = []
        batch += simultaneous
    yield _by_subject(batch)


def _by_subject(samples: list[Sample]) -> dict[str, list[Sample]]:
    samples.sort(key=attrgetter("subject"))
    return {subject: sorted(own, key=sample_order) for subject, own in groupby(samples, attrgetter("subject"))}


def _packed(samples: list[Sample]) -> dict[str, bytes]:
    by_signal: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_signal[sample.signal].append(sample)
    return {signal: pack_samples(own) for signal, own in by_signal.items()}
