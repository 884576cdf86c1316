"""A worker takes its share of the partitions, and runs a live engine for each."""

import asyncio
import logging
import os
import random
import re
import secrets
import socket
import time
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from nats.aio.client import Client

from physiostream.adapters.cluster.processor import PartitionProcessor
from physiostream.adapters.cluster.retry import LogOnce
from physiostream.adapters.cluster.status_topic import StatusTopic
from physiostream.adapters.cluster.streams import connect_nats, prepare_streams, routed_names
from physiostream.adapters.cluster.transport import JetStreamTransport
from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import claim_clock
from physiostream.adapters.live.service import Service
from physiostream.adapters.notify import Notifier
from physiostream.adapters.runtime.runner import freeze_gc, in_background
from physiostream.adapters.store.postgres.database import create_postgres, open_postgres_shared
from physiostream.adapters.store.postgres.leases import ClusterState, Lease, Membership
from physiostream.adapters.store.postgres.partitions import divide
from physiostream.adapters.store.schema import StoreError
from physiostream.adapters.store.store import Store
from physiostream.adapters.web.launch import serving_store
from physiostream.monitor.engine import Clock, Engine
from physiostream.monitor.times import SECOND

log = logging.getLogger(__name__)

ROUND_S = 0.2


async def work(config: Config, url: str, clock: Clock) -> None:
    """Prepare the store and the streams, and then run a worker and its web server until cancelled."""
    routed_names(config)  # a fault in the config comes before any waiting
    engine = Engine(config)
    with closing(create_postgres(url)) as database:
        divide(database, config.cluster.partitions)
        claim_clock(Store(database), clock)
        database.commit()
    host = re.sub("[^A-Za-z0-9]", "-", socket.gethostname())[:24]
    name = f"physiostream-{host}-{os.getpid()}-{secrets.token_hex(2)}"
    with serving_store(config, partial(open_postgres_shared, url)):
        engine.warm_up()  # before it counts as a worker, so that no partition waits for the compiler
        freeze_gc()
        client = await connect_nats(config, name)
        try:
            await prepare_streams(client, config)
            log.info("worker: %s", name)
            await Worker(config, url, client, name).run()
        finally:
            await client.close()


class _Owned(NamedTuple):
    lease: Lease
    transport: JetStreamTransport
    task: asyncio.Task[None]


class Worker:
    """A worker repeatedly compares its partitions with its fair share, and claims or releases the difference."""

    def __init__(self, config: Config, url: str, client: Client, name: str) -> None:
        self._config, self._url, self._client, self._name = config, url, client, name
        self._partitions, self._lease_ms = config.cluster.partitions, config.cluster.lease
        self._status, self._error_log = StatusTopic(config, name), LogOnce("the store")
        self._member: Membership | None = None
        self._owned: list[_Owned] = []
        self._nats_seen_at, self._is_alone = time.monotonic(), False

    async def run(self) -> None:
        """Rebalance and report the status until cancelled, and then hand the partitions back."""
        try:
            while True:
                self._reap()
                try:
                    status = self._rebalance()
                    self._error_log.clear()
                except StoreError as error:
                    self._error_log.report(error)
                    self._resign()
                    status = {"state": "stalled", "reason": "a worker cannot reach PostgreSQL"}
                if status:
                    await self._status.publish(status, is_alone=self._is_alone)
                await asyncio.sleep(ROUND_S)
        finally:
            await self._leave()

    def _rebalance(self) -> dict[str, object]:
        """Release surplus partitions, or claim one more. Return the cluster's status, or {} if it is not known yet."""
        if self._client.is_connected:
            self._nats_seen_at = time.monotonic()
        elif time.monotonic() - self._nats_seen_at > self._lease_ms / SECOND:  # the others may still reach it
            self._resign()
            self._keep(0)
            return {}
        member = self._member = self._member or Membership(self._url, self._name, self._lease_ms)
        for name in member.evict_expired():
            log.warning("%s has been silent past its lease, and loses its partitions", name)
        state = ClusterState.of(member)
        share, free = member.share(state, self._partitions), set(range(self._partitions)) - state.owned
        self._is_alone = len(state.workers) == 1
        self._keep(share)
        kept = self._kept()
        if len(kept) < share and free:
            self._claim(random.choice(sorted(free)))
        if any(one.transport.is_paused for one in kept):
            return {"state": "stalled", "reason": "a partition cannot commit; see the workers' logs"}
        is_ready = not free and all(one.transport.can_publish for one in kept)
        return {"state": "online", "workers": len(state.workers)} if is_ready else {}

    def _claim(self, partition: int) -> None:
        if lease := Lease.take(self._url, self._name, self._lease_ms, partition):
            transport = JetStreamTransport(self._config, self._client, lease)
            task = asyncio.create_task(self._serve(lease, transport))
            task.add_done_callback(lambda _: lease.close())
            self._owned.append(_Owned(lease, transport, task))

    async def _serve(self, lease: Lease, transport: JetStreamTransport) -> None:
        processor = PartitionProcessor(self._config, lease)
        service, notifier = Service(processor, transport, "partition"), Notifier(processor)
        log.info("took partition %d", lease.partition)
        async with in_background(service.run(), notifier.run()):
            while not lease.is_over:
                transport.check()
                await asyncio.sleep(ROUND_S)

    def _kept(self) -> list[_Owned]:
        """Return the owned partitions, except those that are being released, however long that takes."""
        return [one for one in self._owned if not (one.lease.is_over or one.task.cancelling())]

    def _keep(self, count: int) -> None:
        """Release all but `count` partitions."""
        for one in self._kept()[count:]:
            one.task.cancel()

    def _reap(self) -> None:
        """Forget partitions whose tasks have ended.

        A fault other than the store's ends the worker, and the others take over.
        """
        for one in [one for one in self._owned if one.task.done()]:
            self._owned.remove(one)
            log.info("%s partition %d", "gave up" if one.task.cancelled() else "lost", one.lease.partition)
            try:
                if not one.task.cancelled():
                    one.task.result()
            except* StoreError as errors:
                self._error_log.report(errors.exceptions[0])

    def _resign(self) -> None:
        if self._member:
            self._member.close()
        self._member = None

    async def _leave(self) -> None:
        self._keep(0)
        await asyncio.gather(*(one.task for one in self._owned), return_exceptions=True)
        with suppress(StoreError):
            if self._member:
                self._is_alone = not self._member.leave().workers
        self._resign()
        await self._status.leave(is_last=self._is_alone)
