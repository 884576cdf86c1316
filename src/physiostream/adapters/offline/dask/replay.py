"""A replay with one engine on each Dask worker. They run the batches of a single replay, and merge into its order."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np
from distributed import Client

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.dask.step import Step
from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Event
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.replay import AFTERMATH_MS, batches, replay_engine
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.settings import Settings


class _Part(NamedTuple):
    lines: bytes
    """JSON, since making it is much of the work."""
    keys: Floats
    """A column for each line: its subject's turn, whether it is other than a reading, and its time."""
    samples: int
    faults: int


class _Shard:
    """The engine of some subjects. It stays on its worker, as a Dask actor, so memory is bounded as in one process."""

    def __init__(self, settings: Settings, now: int) -> None:
        self._engine, self._now, self._steps = replay_engine(settings), now, 0
        self._turns: dict[str, int] = {}

    def step(self, number: int, work: bytes | None) -> _Part:
        """None ends the replay."""
        if number != self._steps:  # Dask has made this actor anew, without its subjects' past
            raise UserError("a Dask worker was lost, and this replay with it; run it again")
        self._steps += 1
        if work is None:
            return self._part(self._engine.overdue(AFTERMATH_MS))
        samples, turns = pickle.loads(work)
        self._turns |= turns
        return self._part(self._engine.feed(samples, self._now))

    def _part(self, outcome: Outcome) -> _Part:
        step, lines, turns, others = Step.of(outcome), [], [], []
        for page in outcome.pages():
            lines.append(msgspec.json.Encoder().encode_lines(page))
            turns += [self._turns[event.subject] for event in page]
            others += [isinstance(event, Event) for event in page]
        keys = np.array([turns, others, np.sort(outcome.times())])
        return _Part(b"".join(lines), keys, step.samples, step.faults)


class SplitReplay:
    def __init__(self, client: Client, settings: Settings, now: int, *, as_json: bool) -> None:
        """The workers load while the caller reads its files. With `as_json`, events stay encoded."""
        settings.build_tracks()  # a fault in them is told here, plainly
        # The rest of a config, with its passwords, has no reason to travel.
        settings = Settings(**{name: getattr(settings, name) for name in Settings.model_fields})
        self._client, self._as_json = client, as_json
        self._starting = [
            client.submit(_Shard, settings, now, actor=True, pure=False, workers=[worker], allow_other_workers=True)
            for worker in client.nthreads()
        ]

    def run(self, samples: Iterable[Sample]) -> Iterator[Step]:
        shards, running = self._client.gather(self._starting), list[Any]()
        for number, works in enumerate(_dealt(samples, len(shards))):
            parts = [future.result() for future in running]
            running = [shard.step(number, work) for shard, work in zip(shards, works, strict=True)]
            if parts:  # these are printed, and the next batch is dealt, while the workers run
                yield self._merged(parts)
        yield self._merged([future.result() for future in running])

    def _merged(self, parts: list[_Part]) -> Step:
        lines = [line for part in parts for line in part.lines.splitlines()]
        order = np.lexsort(np.hstack([part.keys for part in parts])).tolist()
        events = map(msgspec.Raw if self._as_json else msgspec.json.decode, map(lines.__getitem__, order))
        return Step([events], sum(part.samples for part in parts), sum(part.faults for part in parts))


def _dealt(samples: Iterable[Sample], shards: int) -> Iterator[list[bytes] | list[None]]:
    """One engine takes a batch's subjects in turn, as they first appear. That breaks ties between their events."""
    homes: dict[str, int] = {}
    turn = count()
    for batch in batches(samples):
        hands: list[tuple[list[Sample], dict[str, int]]] = [([], {}) for _ in range(shards)]
        for subject in dict.fromkeys([sample.subject for sample in batch]):
            hands[homes.setdefault(subject, len(homes) % shards)][1][subject] = next(turn)
        for sample in batch:
            hands[homes[sample.subject]][0].append(sample)
        yield [pickle.dumps(hand, pickle.HIGHEST_PROTOCOL) for hand in hands]
    yield [None] * shards
