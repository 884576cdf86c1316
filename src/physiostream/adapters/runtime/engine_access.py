"""Let a command change a store, whether or not the store's engine is running."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from physiostream.adapters.config.load import load_config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.requests import Answer, AnyRequest, Ask, carry_out
from physiostream.adapters.live.rpc import ask
from physiostream.adapters.notify.notifier import queue_for_subscriptions
from physiostream.adapters.store.location import ClusterUrl, StoreLocation, open_with_workers
from physiostream.adapters.store.sqlite import BusyError, open_exclusive, open_sqlite_shared
from physiostream.adapters.store.store import Store
from physiostream.monitor.outcome import Outcome


@contextmanager
def engine_at(location: StoreLocation, config_file: Path | None, *, create: bool = False) -> Iterator[Ask]:
    """Yield a function that carries out requests on the store at `location`.

    If an engine is running, the requests go to it. Otherwise this process locks the store and runs an engine until the
    block ends. A cluster's store always needs a running worker.
    """

    with ExitStack() as stack:
        if isinstance(location, ClusterUrl):
            yield partial(ask, stack.enter_context(closing(open_with_workers(location))))
            return
        if not create:
            open_sqlite_shared(location).close()
        try:
            processor = Processor(load_config(config_file), Store(stack.enter_context(open_exclusive(location))))
        except BusyError:
            database = stack.enter_context(closing(open_sqlite_shared(location)))
            yield partial(ask, database)
            return
        queue_for_subscriptions(processor)

        def ask_directly(requests: list[AnyRequest]) -> list[Answer]:
            answers: list[Answer] = []

            def work(now: int) -> Outcome:
                outcome, answers[:] = carry_out(processor, requests, now)
                return outcome

            processor.transact(work)
            return answers

        yield ask_directly
