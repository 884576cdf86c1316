"""Preview an import, by running the engine's own checks on a log that reads the store and writes nothing."""

from collections.abc import Iterable, Sequence

from physiostream.adapters import clock
from physiostream.adapters.live.requests import Answer
from physiostream.adapters.offline.imports.batching import Answers, batches
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.schema import metadata
from physiostream.monitor.engine import Engine
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.settings import Limits, Settings
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.tracks import plugins


class _ReadOnlyLog(MemoryLog):
    """This log reads the store and drops writes. It need not remember samples, because no two batches share a time."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(history=False)
        self._reader = reader

    def subject_count(self) -> int:
        return self._reader.subject_count()

    def newest(self, subject: str) -> dict[str, int]:
        return self._reader.newest(subject)

    def samples(self, subject: str, signal: str, start: int, end: int) -> Iterable[Sample]:
        return self._reader.samples(subject, signal, start, end)

    def replace_samples(self, subject: str, signal: str, start: int, end: int, samples: Sequence[Sample]) -> None:
        pass

    def notes(self, kind: str) -> Iterable[tuple[str, str, bytes]]:
        return self._reader.notes(kind)


def dry_run(samples: Iterable[Sample], reader: Reader | None, limits: Limits) -> Answers:
    """Yield the answers that `load` would get. `reader` is None if there is no store yet."""
    settings = Settings(tracks={name: {"enabled": False} for name in plugins()}, limits=limits)
    log = _ReadOnlyLog(reader) if reader else MemoryLog(history=False)
    engine = Engine(settings, log, "samples" if reader and metadata(reader.database, "clock") == "samples" else "wall")
    for batch in batches(samples):
        for subject, own in batch.items():
            yield subject, Answer.of(engine.feed(own, clock.now(), notify=False))
