"""The engine over recorded samples, on the samples' clock."""

from collections.abc import Iterable, Iterator
from itertools import islice

from physiostream.monitor.engine import Engine
from physiostream.monitor.memory_log import MemoryLog
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples import Sample
from physiostream.monitor.settings import Settings
from physiostream.monitor.times import MINUTE

_SAMPLES_AT_ONCE = 20_000
_AFTERMATH_MS = 150 * MINUTE
"""Long enough that a meal near the end of the recording gets its provisional response."""


def replay(samples: Iterable[Sample], now: int, settings: Settings | None = None) -> Iterator[Outcome]:
    """Run `samples`, which are in time order, in bounded memory. `now` only serves to refuse impossible dates."""
    settings = settings or Settings()
    # Without history, a subject that left memory could not come back.
    limits = settings.limits.model_copy(update={"subjects_in_memory": settings.limits.subjects})
    engine = Engine(settings.model_copy(update={"limits": limits}), MemoryLog(history=False), "samples")
    samples, batch = iter(samples), list[Sample]()
    while batch := batch + list(islice(samples, _SAMPLES_AT_ONCE)):
        ahead = []
        for sample in samples:  # cut between two times, so that nothing in the next batch is late
            if sample.time != batch[-1].time:
                ahead.append(sample)
                break
            batch.append(sample)
        yield engine.feed(batch, now)
        if len(engine.marks):
            raise ValueError("replay needs its samples in time order")
        batch = ahead
    yield engine.overdue(_AFTERMATH_MS)
