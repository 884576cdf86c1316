"""Run work in this process, or on Dask if workers or a scheduler are named. Only then must Dask be installed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from physiostream.adapters.errors import needing
from physiostream.adapters.offline.dask.batch_result import Step
from physiostream.monitor.replay import replay
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.settings import Settings


@contextmanager
def replaying(
    settings: Settings, now: int, workers: int | None, scheduler: str | None, *, as_json: bool
) -> Iterator[Callable[[Iterable[Sample]], Iterator[Step]]]:
    """Yield a function that replays samples, in this process or on Dask."""
    if not (workers or scheduler):
        yield lambda samples: map(Step.of, replay(samples, now, settings))
        return
    with needing("dask"):
        from physiostream.adapters.offline.dask.pool import dask_client
        from physiostream.adapters.offline.dask.replay import SplitReplay

    with dask_client(workers, scheduler) as client:
        yield SplitReplay(client, settings, now, as_json=as_json).run


@contextmanager
def mapping(workers: int | None, scheduler: str | None) -> Iterator[Callable[..., Iterable[Any]]]:
    """Yield a `map` over lists, which runs in this process or on Dask."""
    if not (workers or scheduler):
        yield map
        return
    with needing("dask"):
        from physiostream.adapters.offline.dask.pool import dask_client, map_on

    with dask_client(workers, scheduler) as client:
        yield partial(map_on, client)
