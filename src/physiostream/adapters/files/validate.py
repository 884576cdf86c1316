"""Find what the engine would accept and refuse, by running one that has no tracks and no store."""

import logging
from collections.abc import Iterator
from pathlib import Path

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.errors import UserError
from physiostream.adapters.files import ReadOptions, in_time_order, read_samples
from physiostream.adapters.files.source import opened
from physiostream.adapters.live.transport import Incoming
from physiostream.monitor.engine import Engine
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.intake import Intake
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.replay import replay
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.settings import Settings
from physiostream.monitor.tracks import plugins

log = logging.getLogger(__name__)

_MOST_REJECTS = 100_000  # they wait in memory until the whole file has been read


def check_payload(path: Path, topic: str, config: Config) -> Iterator[Sample | Reject]:
    """Return the samples and rejects that the file's bytes would make as a live message on `topic`."""
    topics = config.mqtt.topics
    if not topics.parse_input(topic) and not any(device.matches(topic) for device in config.devices):
        expected = topics.samples("SUBJECT")
        raise UserError(f"the engine does not listen on {topic}; use {expected}, or a --config that maps it")
    with opened(path) as source:
        payload = source.path.read_bytes()
    if not payload:
        raise UserError(f"{source.name} is empty")
    intake = Intake(Engine(_without_tracks()), config.mqtt.prefix, config.devices)
    outcome = intake.take([Incoming(topic, payload)], clock.now())
    if outcome.skipped:
        log.info("skipped measurements that we do not use: %d", outcome.skipped)
    return _samples_and_rejects(outcome)


def check_file(path: Path, options: ReadOptions) -> Iterator[Sample | Reject]:
    """Yield the samples of a file that the engine would store, and the rejects for the rest."""
    rejects: list[Reject] = []

    def samples() -> Iterator[Sample]:
        for item in read_samples([path], options):
            if isinstance(item, Sample):
                yield item
                continue
            rejects.append(item)
            if len(rejects) == _MOST_REJECTS:
                log.warning("stopped reading after %d rejects", _MOST_REJECTS)
                return

    for outcome in replay(in_time_order(samples()), clock.now(), _without_tracks()):
        yield from _samples_and_rejects(outcome)
    yield from rejects


def _without_tracks() -> Settings:
    return Settings(tracks={name: {"enabled": False} for name in plugins()})


def _samples_and_rejects(outcome: Outcome) -> Iterator[Sample | Reject]:
    yield from outcome.stored
    yield from (event for event in outcome.events if isinstance(event, Reject))
