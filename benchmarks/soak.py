"""Send a simulated cohort with device faults through Mosquitto, killing the engine again and again.

It exits 1 if a sample, a reading or an alert is lost. The last third runs without a kill, to show the memory.
"""

import argparse
import json
import random
import sys
import time
from collections import defaultdict
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from wire import Wire, publishes
from workloads import START, encode, print_table

from physiostream.adapters.clock import now
from physiostream.adapters.store.health import engine_health
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.sqlite import open_sqlite_shared
from physiostream.monitor.engine import Engine
from physiostream.monitor.events import Alert
from physiostream.monitor.samples.sample import RefusedError, parse_sample
from physiostream.monitor.times import DAY, HOUR
from physiostream.simulators.cohort import cohort

from brokers import Mosquitto  # isort: skip
from engines import EngineProcess  # isort: skip
from support import wait_until  # isort: skip

STRETCH_MS = 6 * HOUR


def soak(folder: Path, subjects: int, days: int, kills: int, seed: int) -> list[list[object]]:
    chance, stretches = random.Random(seed), days * DAY // STRETCH_MS
    fatal = set(chance.sample(range(stretches * 2 // 3), kills))
    sent: dict[str, set[int]] = defaultdict(set)
    memory: list[float] = []
    with Mosquitto(folder / "broker") as broker, EngineProcess(folder, broker, clock="samples") as engine:
        sender, alerts = Wire(broker.port), Wire(broker.port).listen("physio/alerts/#")
        done = Wire(broker.port).listen("physio/out/mark/glucose_forecast")
        feed = cohort(subjects, START, days, seed, faults=True)
        for stretch, some in groupby(feed, lambda one: min((one.at - START) // STRETCH_MS, stretches)):
            messages = [(one.subject, one.payload) for one in some]
            for subject, payload in messages:
                with suppress(RefusedError):
                    if (sample := parse_sample(json.loads(payload))).time < now():
                        sent[subject].add(hash((sample.signal, sample.time, sample.device)))
            mark = {"signal": "glucose", "time": START + stretch * 1000, "value": 100 + stretch, "unit": "mg/dL"}
            sender.send(publishes([*messages, ("mark", encode(mark))]))
            if stretch in fatal:
                time.sleep(chance.uniform(0, len(messages) / 50_000))
                engine.kill()
                engine.start()
            wait_until(lambda mark=mark: done and json.loads(done[-1][1])["value"] == mark["value"], 600)
            if stretch > stretches * 2 // 3:
                memory.append(psutil.Process(engine.process.pid).memory_info().rss / 1e6)
        with closing(open_sqlite_shared(engine.data)) as database:
            reader, since = Reader(database), now() + 1000
            wait_until(
                lambda: (last := engine_health(reader)["engine"]).committed > since and not last.rebuilds_waiting, 600
            )
            heard = {json.loads(body)["id"] for _, body in alerts}
            told = {one.alert.id for one in reader.alerts() if one.notified}
            calm = Engine(clock="samples")
            samples, readings, episodes = np.sum([losses(reader, calm, who, own) for who, own in sent.items()], axis=0)
    return [
        ["Samples", sum(map(len, sent.values())), samples],
        ["Series of readings, against an undisturbed run", "", readings],
        ["Alert episodes of an undisturbed run", "", episodes],
        ["Live alerts, at a subscriber", len(told), len(told - heard)],
        ["MB over the last third", " ".join(f"{size:.0f}" for size in memory[:: max(1, len(memory) // 8)]), 0],
    ]


def losses(reader: Reader, undisturbed: Engine, subject: str, sent: set[int]) -> tuple[int, int, int]:
    stored = [one for signal in reader.series(subject, "samples") for one in reader.samples(subject, signal)]
    calm = undisturbed.feed(stored, now())
    undisturbed.log.erase(subject)
    unlike = 0
    for expected in calm.readings:
        rows = [block.rows for block, _ in reader.readings(subject, expected.kind.name)]
        unlike += not (
            rows and np.array_equal(np.concatenate(rows), expected.kind.rounded(expected.rows), equal_nan=True)
        )
    history = {(one.alert.rule, one.alert.since) for one in reader.alerts(subject)}
    episodes = {(one.rule, one.since) for one in calm.events if isinstance(one, Alert) and one.rule != "sensor_silent"}
    return len(sent - {hash((one.signal, one.time, one.device)) for one in stored}), unlike, len(episodes - history)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"subjects": 1000, "days": 30, "kills": 20, "seed": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    with TemporaryDirectory() as name:
        table = soak(Path(name), **vars(parser.parse_args()))
    print_table("Soak", ["", "Count", "Lost"], table)
    sys.exit(any(row[-1] for row in table))
