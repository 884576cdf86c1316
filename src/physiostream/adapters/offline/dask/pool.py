"""Start Dask workers on this machine, or connect to those of a scheduler."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster, Security

from physiostream.adapters.errors import UserError

_WAIT_S = 30
_NO_DIAGNOSTICS: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def dask_client(workers: int | None, scheduler: str | None) -> Iterator[Client]:
    """Yield a client of `workers` local processes or, with `scheduler`, of that scheduler once it has so many."""
    logging.getLogger("distributed").setLevel(logging.ERROR)
    with ExitStack() as stack:
        if scheduler:
            try:
                client = stack.enter_context(Client(scheduler))
                client.wait_for_workers(workers or 1, _WAIT_S)
            except (OSError, ValueError) as error:
                raise UserError(f"cannot use the Dask scheduler at {scheduler}: {error}") from None
        else:
            stack.enter_context(dask.config.set(_NO_DIAGNOSTICS))
            client = stack.enter_context(Client(stack.enter_context(_local_cluster(workers))))
            client.run(gc.set_threshold, *gc.get_threshold())  # they are ours, so they collect as seldom as we do
        try:
            yield client
        except KilledWorker:
            raise UserError("Dask workers keep dying on this work; they may be short of memory") from None


def map_on(client: Client, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """Call `function` on the workers as `map` would, and return the results in order."""
    # Wrapped, so that Dask does not search every sample for tasks.
    calls = client.scatter([_Call(function, arguments) for arguments in zip(*columns, strict=True)], hash=False)
    results: list[Any] = client.gather(client.map(_Call.run, calls))
    return results


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments

    def run(self) -> Any:
        return self._function(*self._arguments)


def _local_cluster(workers: int | None) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        security=Security.temporary(),  # a worker runs what it is sent, so other users of this machine stay out
        protocol="tls://",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        worker_dashboard_address="127.0.0.1:0",
        memory_limit=0,  # so that nothing is spilled to disk
        silence_logs=logging.ERROR,
    )
