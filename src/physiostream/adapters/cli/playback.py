"""Play recorded samples to a live engine as if they were being measured now.

An engine on the wall clock sends alerts only for fresh samples. So each sample is dated when it is due, and a higher
speed moves the times closer together. Each waits for the receipt of the one before: a low that reached the engine
together with its recovery would be history, and would not fire.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from physiostream.adapters import clock
from physiostream.adapters.cli.own_alerts import AlertWatch, refuse_if_firing, watching
from physiostream.adapters.cli.sorted_files import SortedFiles
from physiostream.adapters.client import Client, Refusal
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.client import connected
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import SUBJECT_ID, RefusedError, Sample, to_record
from physiostream.monitor.times import HOUR, SECOND, describe_duration, from_datetime

log = logging.getLogger(__name__)

DEVICE = "simulated-file"
LONGEST_LAG_MS = 5 * SECOND
"""Playback that falls further behind goes on from the present, so that no sample is sent already old."""
_LONGEST_DEVICE = 128


async def play(settings: MqttSettings, read: SortedFiles, speed: float, id_prefix: str) -> list[Refusal]:
    """Send the files' samples at `speed` times real time, and return those that the engine refused.

    It raises `UserError` if one of their people has a firing alert at the start, or gets an urgent one of their own.
    """
    subjects = [id_prefix + subject for subject in sorted(read.subjects)]
    for subject in subjects:
        if not SUBJECT_ID.fullmatch(subject):
            raise UserError(f"cannot play the samples of {subject}: an id is 1 to 64 letters, digits, - and _")
    if not subjects:
        return []
    async with connected(settings) as onlooker, watching(onlooker, settings.topics, subjects) as watch:
        refuse_if_firing(alert for alerts in watch.firing.values() for alert in alerts)
        return await _play(settings, read.samples, speed, id_prefix, watch)


async def _play(
    settings: MqttSettings, samples: Iterable[Sample], speed: float, id_prefix: str, watch: AlertWatch
) -> list[Refusal]:
    refusals: list[Refusal] = []
    played: set[int] = set()
    with TemporaryDirectory() as spool:
        async with Client(spool=spool, **dict(settings)) as client:
            due, before, time = float(clock.now()), None, 0
            for recorded, together in groupby(samples, lambda sample: sample.time):
                due, before = due + (recorded - (before or recorded)) / speed, recorded
                if (wait_ms := due - clock.now()) > HOUR:
                    log.info("the next sample is due in %s", describe_duration(wait_ms))
                await asyncio.sleep(wait_ms / SECOND)
                if clock.now() - due > LONGEST_LAG_MS:
                    due = clock.now()
                time = max(round(due), time + 1)  # two recorded times must not become one identity
                for subject, records in _dated(together, time, id_prefix).items():
                    urgent = (alert for alert in watch.firing.get(subject, ()) if alert.severity == "urgent")
                    refuse_if_firing(alert for alert in urgent if from_datetime(alert.since) not in played)
                    try:
                        await client.send(subject, *records)
                    except RefusedError as error:
                        raise UserError(f"cannot play the samples of {subject}: {error}") from None
                played.add(time)
                refusals += await client.flush()
    return refusals


def _dated(samples: Iterable[Sample], time: int, id_prefix: str) -> dict[str, list[Record]]:
    """Return each subject's samples as they are sent: at `time`, from a device whose name says that it is simulated."""
    records = defaultdict(list)
    for sample in samples:
        subject, device = id_prefix + sample.subject, f"{DEVICE}:{sample.device}" if sample.device else DEVICE
        records[subject].append(to_record(replace(sample, subject=subject, time=time, device=device[:_LONGEST_DEVICE])))
    return records
