"""Report how the engines on this store are doing, for people, probes and Prometheus."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from physiostream.adapters import clock
from physiostream.adapters.store.health import Health, engine_health
from physiostream.adapters.store.outbox import Outbox
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web.alerts import breaching, needs_attention
from physiostream.adapters.web.people import runs_on_samples
from physiostream.monitor.events import SEVERITIES
from physiostream.monitor.times import SECOND

State = Literal["ok", "starting", "stalled", "no_broker"]

_STALLED_AFTER_MS = 15 * SECOND
_COUNTERS = {
    "messages": "Messages taken from the broker.",
    "samples": "Samples stored.",
    "duplicates": "Samples that were stored already.",
    "skipped": "Measurements in a standard format that no signal takes.",
    "readings": "Readings made.",
    "alerts": "Changes of alerts that were notified.",
}


class Status(Struct):
    """This says how the engines are doing. The counts run from each engine's start."""

    state: State
    clock: Literal["wall", "samples"]
    samples: int
    rejects: dict[str, int]
    unanswered: int
    """This counts the open warnings and urgent alerts that nobody has acknowledged or snoozed."""


def state(reader: Reader, started: int) -> State:
    """Return the joint state of the engines that have committed since the server `started`."""
    engines = [one for one in engine_health(reader).values() if one.committed >= started]
    alive = list(filter(_is_alive, engines))
    if not alive or len(alive) < len(engines):
        return "stalled" if engines else "starting"
    return "ok" if all(one.connected for one in alive) else "no_broker"


def status(reader: Reader, started: int) -> Status:
    """Return the engines' state, with their counts added up."""
    engines = engine_health(reader).values()
    return Status(
        state(reader, started),
        "samples" if runs_on_samples(reader) else "wall",
        sum(one.samples for one in engines),
        dict(sum((Counter(one.rejects) for one in engines), Counter()).most_common()),
        sum(map(needs_attention, breaching(reader))),
    )


def metrics(reader: Reader) -> bytes:
    """Return all metrics in Prometheus's text format."""
    return generate_latest(_Metrics(reader))


def _is_alive(engine: Health) -> bool:
    return clock.now() - engine.committed < _STALLED_AFTER_MS


class _Metrics(Collector):
    def __init__(self, reader: Reader) -> None:
        self._reader, self._engines = reader, engine_health(reader)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_engines()
        depths = {"": 0} | Outbox(self._reader.database).depths()
        depths["mqtt"] = depths.get("mqtt", 0) + depths.pop("")
        yield _gauge("outbox_depth", "Messages that are waiting to be delivered.", "channel", depths)
        severities = Counter(found.alert.severity for found in breaching(self._reader))
        yield _gauge("open_alerts", "Alerts that are open.", "severity", {one: severities[one] for one in SEVERITIES})
        yield GaugeMetricFamily("physiostream_subjects", "Subjects with data.", self._reader.subject_count())

    def _of_engines(self) -> Iterator[Metric]:
        engines = self._engines.items()
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"physiostream_{name}", meaning, labels=["engine"])
            for engine, health in engines:
                counter.add_metric([engine], getattr(health, name))
            yield counter
        for name, meaning in (("rejects", "Input that was refused."), ("notices", "Notices to the operator.")):
            counter = CounterMetricFamily(f"physiostream_{name}", meaning, labels=["engine", "reason"])
            for engine, health in engines:
                for reason, count in getattr(health, name).items():
                    counter.add_metric([engine, reason], count)
            yield counter
        commits = SummaryMetricFamily("physiostream_commit_seconds", "Commits that stored samples.", labels=["engine"])
        for engine, health in engines:
            commits.add_metric([engine], health.commits, health.commit_seconds)
        yield commits
        for name, meaning, read in _GAUGES:
            yield _gauge(name, meaning, "engine", {engine: read(health) for engine, health in engines})


_GAUGES: list[tuple[str, str, Callable[[Health], float]]] = [
    ("up", "1 while the engine commits.", _is_alive),
    ("broker_connected", "1 while the engine has its broker.", lambda health: health.connected),
    ("lag_seconds", "The age of the last stored sample when it was committed.", lambda health: health.lag_seconds),
    ("rebuilds_waiting", "Tracks that wait to take in late samples.", lambda health: health.rebuilds_waiting),
    ("last_commit_timestamp_seconds", "When the engine last committed.", lambda health: health.committed / SECOND),
]


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"physiostream_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
