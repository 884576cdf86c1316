"""Replay runs the engine over recorded samples, on the samples' clock."""

from collections.abc import Iterable, Iterator
from itertools import islice

from physiostream.monitor.engine import Engine
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.settings import Settings
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.times import MINUTE

_FEWEST_AT_ONCE, _MOST_AT_ONCE, _WANTED_A_SUBJECT = 20_000, 500_000, 100
"""A block costs as much as five samples, so a large cohort gets larger batches."""
AFTERMATH_MS = 150 * MINUTE
"""Long enough that a meal near the end of the recording gets its provisional response."""


def replay(samples: Iterable[Sample], now: int, settings: Settings | None = None) -> Iterator[Outcome]:
    """Run `samples`, which are in time order, in bounded memory. `now` only serves to refuse impossible dates."""
    engine = replay_engine(settings or Settings())
    for batch in batches(samples):
        yield engine.feed(batch, now)
        if len(engine.rebuilds):
            raise ValueError("replay needs its samples in time order")
    yield engine.overdue(AFTERMATH_MS)


def replay_engine(settings: Settings) -> Engine:
    """Return an engine that keeps no history, for samples that come in time order."""
    # Without history, a subject that left memory could not come back.
    limits = settings.limits.model_copy(update={"subjects_in_memory": settings.limits.subjects})
    return Engine(settings.model_copy(update={"limits": limits}), MemoryLog(history=False), "samples")


def batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Cut ordered samples into batches, only between two times, so that nothing in the next batch is late."""
    samples, batch = iter(samples), list[Sample]()
    while batch := batch + list(islice(samples, _FEWEST_AT_ONCE)):
        subjects = {sample.subject for sample in batch}
        while len(batch) < min(_WANTED_A_SUBJECT * len(subjects), _MOST_AT_ONCE):
            if not (more := list(islice(samples, _FEWEST_AT_ONCE))):
                break
            subjects.update(sample.subject for sample in more)
            batch += more
        ahead = []
        for sample in samples:
            if sample.time != batch[-1].time:
                ahead.append(sample)
                break
            batch.append(sample)
        yield batch
        batch = ahead
