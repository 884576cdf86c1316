"""Replay with one engine on each Dask worker, in the same batches and event order as a single engine."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np
from distributed import Client

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.dask.batch_result import Step
from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Event
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.replay import AFTERMATH_MS, batches, replay_engine
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.settings import Settings


class _Part(NamedTuple):
    """A part is what one shard produced for one batch."""

    lines: bytes
    """The events are already JSON, since encoding them is much of the work."""
    keys: Floats
    """Each line has a column of sort keys: its subject's rank, whether it is other than a reading, and its time."""
    samples: int
    faults: int


class _Shard:
    """A shard is the engine of some subjects. It stays on its worker as a Dask actor, so its memory is bounded."""

    def __init__(self, settings: Settings, now: int) -> None:
        self._engine, self._now, self._steps = replay_engine(settings), now, 0
        self._ranks: dict[str, int] = {}

    def step(self, number: int, work: bytes | None) -> _Part:
        """Run batch `number`, or end the replay if `work` is None."""
        if number != self._steps:  # Dask has made this actor anew, without its subjects' past
            raise UserError("a Dask worker was lost, and this replay with it; run it again")
        self._steps += 1
        if work is None:
            return self._part(self._engine.overdue(AFTERMATH_MS))
        samples, ranks = pickle.loads(work)
        self._ranks |= ranks
        return self._part(self._engine.feed(samples, self._now))

    def _part(self, outcome: Outcome) -> _Part:
        step, lines, ranks, others = Step.of(outcome), [], [], []
        for page in outcome.pages():
            lines.append(msgspec.json.Encoder().encode_lines(page))
            ranks += [self._ranks[event.subject] for event in page]
            others += [isinstance(event, Event) for event in page]
        keys = np.array([ranks, others, np.sort(outcome.times())])
        return _Part(b"".join(lines), keys, step.samples, step.faults)


class SplitReplay:
    """This replay divides the subjects among the workers, and merges their events."""

    def __init__(self, client: Client, settings: Settings, now: int, *, as_json: bool) -> None:
        """Start the shards, which load while the caller reads its files. With `as_json`, events stay encoded."""
        settings.build_tracks()  # a fault in them is raised here, plainly
        # The rest of a config, with its passwords, has no reason to travel.
        settings = Settings(**{name: getattr(settings, name) for name in Settings.model_fields})
        self._client, self._as_json = client, as_json
        self._starting = [
            client.submit(_Shard, settings, now, actor=True, pure=False, workers=[worker], allow_other_workers=True)
            for worker in client.nthreads()
        ]

    def run(self, samples: Iterable[Sample]) -> Iterator[Step]:
        """Replay samples that are in time order, and yield a step for each batch."""
        shards, running = self._client.gather(self._starting), list[Any]()
        for number, works in enumerate(_split_batches(samples, len(shards))):
            parts = [future.result() for future in running]
            running = [shard.step(number, work) for shard, work in zip(shards, works, strict=True)]
            if parts:  # these are printed, and the next batch is split, while the workers run
                yield self._merged(parts)
        yield self._merged([future.result() for future in running])

    def _merged(self, parts: list[_Part]) -> Step:
        lines = [line for part in parts for line in part.lines.splitlines()]
        order = np.lexsort(np.hstack([part.keys for part in parts])).tolist()
        events = map(msgspec.Raw if self._as_json else msgspec.json.decode, map(lines.__getitem__, order))
        return Step([events], sum(part.samples for part in parts), sum(part.faults for part in parts))


def _split_batches(samples: Iterable[Sample], shards: int) -> Iterator[list[bytes] | list[None]]:
    """Split each batch among the shards, with each subject's rank, and end with None for each shard.

    A single engine takes a batch's subjects in the order in which they first appear. That rank breaks ties between
    their events.
    """
    shard_of: dict[str, int] = {}
    rank = count()
    for batch in batches(samples):
        shares: list[tuple[list[Sample], dict[str, int]]] = [([], {}) for _ in range(shards)]
        for subject in dict.fromkeys([sample.subject for sample in batch]):
            shares[shard_of.setdefault(subject, len(shard_of) % shards)][1][subject] = next(rank)
        for sample in batch:
            shares[shard_of[sample.subject]][0].append(sample)
        yield [pickle.dumps(share, pickle.HIGHEST_PROTOCOL) for share in shares]
    yield [None] * shards
