"""Measure a real engine process: its throughput on both brokers and HTTP, its latency, and overload."""

import json
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
from wire import Wire, publishes
from workloads import START, TRACKS, encode, in_batches, messages, people, print_table

from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.sqlite import open_sqlite_shared

from brokers import Mosquitto  # isort: skip
from engines import EngineProcess  # isort: skip
from support import free_port, wait_until  # isort: skip

HANDWRITTEN = [sys.executable, str(Path(__file__).with_name("handwritten.py"))]
SUBJECTS, WARM_UP = 200, 20
SHAPES = (150, 1), (1000, 100)
"""Each pair is the number of samples that a subject sends in a round, and the number in one message."""


class Rig:
    """This class runs an engine, and can tell when it has processed all that it was sent."""

    def __init__(self, port: int, process: subprocess.Popen[bytes], data: Path, http: str) -> None:
        self.process, self.data, self.http, self.port = process, data, http, port
        self.sender, self._marks = Wire(port), 0
        self._heard = Wire(port).listen("physio/out/mark/glucose_forecast")

    def mark(self) -> None:
        """Send one more sample. Its forecast comes out after everything before it is done."""
        self._marks += 1
        sample = {"signal": "glucose", "time": START + 300_000 * self._marks, "value": 100, "unit": "mg/dL"}
        self._heard.clear()
        self.sender.send(publishes([("mark", encode(sample))]))

    def finished_at(self) -> float:
        return wait_until(lambda: self._heard, 600)[0][0]

    def send(self, packets: list[bytes]) -> float:
        started = time.perf_counter()
        self.sender.send(packets)
        self.mark()
        return self.finished_at() - started

    def drain(self, packets: list[bytes]) -> float:
        """Time a feed. Mosquitto queues it while the engine is paused, so that sending does not slow the engine."""
        self.process.send_signal(signal.SIGSTOP)
        self.sender.send(packets)
        self.mark()
        started = time.perf_counter()
        self.process.send_signal(signal.SIGCONT)
        return self.finished_at() - started


@contextmanager
def rig(kind: str, clock: str = "wall") -> Iterator[Rig]:
    """Start an engine of the given `kind`, which is "Mosquitto", "embedded" or "handwritten"."""
    with ExitStack() as stack:
        folder, http = Path(stack.enter_context(TemporaryDirectory())), f"127.0.0.1:{free_port()}"
        broker = None if kind == "embedded" else stack.enter_context(Mosquitto(folder / "broker"))
        if kind == "handwritten" and broker:
            status, process = (
                Wire(broker.port).listen("physio/status"),
                subprocess.Popen([*HANDWRITTEN, str(broker.port)]),
            )
            stack.callback(process.kill)
            wait_until(lambda: status)
            yield Rig(broker.port, process, folder, http)
        else:
            engine = stack.enter_context(EngineProcess(folder, broker, clock=clock, http=http))
            yield Rig(engine.port, engine.process, engine.data, http)


def warmed_feed(engine: Rig, track: str, subjects: int, count: int, each: int, seed: int, name: str) -> list[bytes]:
    """Warm up some new subjects, and return the rest of their feed."""
    cohort = {name + who: records for who, records in people(track, subjects, WARM_UP + count, seed).items()}
    engine.send(publishes(messages({who: records[:WARM_UP] for who, records in cohort.items()}, WARM_UP)))
    return publishes(messages(cohort, each, WARM_UP))


def _rate(engine: Rig, run: Callable[[list[bytes]], float], track: str, count: int, each: int, seed: int) -> float:
    """Return the samples a second, as the median of three rounds in which each subject sends `count` samples."""
    feeds = (warmed_feed(engine, track, SUBJECTS, count, each, seed, f"r{each}-{number}") for number in range(3))
    return SUBJECTS * count / statistics.median(map(run, feeds))


def beside_handwritten(seed: int) -> None:
    rows = []
    for kind in ("handwritten", "Mosquitto"):
        with rig(kind) as engine:
            rates = [_rate(engine, engine.drain, "glucose", count, each, seed) for count, each in SHAPES]
            waits = [_latencies_ms(engine, seed, f"l{n}") for n in range(3)]
            rows.append(
                [kind, *rates, *(statistics.median(one[int(q * len(one))] for one in waits) for q in (0.5, 0.99))]
            )
    rows.append(["ratio", *(ours / theirs for ours, theirs in zip(rows[1][1:], rows[0][1:], strict=True))])
    header = ["Engine", "Samples/s, 1 a message", "100 a message", "Latency p50, ms", "p99, ms"]
    print_table("Glucose on Mosquitto, beside the hand-written engine", header, rows)


def _latencies_ms(engine: Rig, seed: int, name: str) -> list[float]:
    """Measure the time from publishing a sample to receiving its reading, at 500 samples a second."""
    packets = warmed_feed(engine, "glucose", SUBJECTS, 10, 1, seed, name)
    listener = Wire(engine.port)
    heard, sent = listener.listen("physio/out/+/glucose_forecast"), []
    time.sleep(1)
    heard.clear()
    started = time.perf_counter()
    for number, packet in enumerate(packets):
        time.sleep(max(0, started + number / 500 - time.perf_counter()))
        sent.append(time.perf_counter())
        engine.sender.send([packet])
    wait_until(lambda: len(heard) >= len(sent))
    listener.socket.shutdown(2)
    return sorted(1000 * (came - went) for (came, _), went in zip(heard, sent, strict=False))


def every_track(seed: int) -> None:
    rates: dict[str, list[object]] = {track: [track] for track in TRACKS}
    for kind in ("Mosquitto", "embedded"):
        with rig(kind) as engine:
            run = engine.drain if kind == "Mosquitto" else engine.send
            for track in TRACKS:
                rates[track] += [_rate(engine, run, track, count, each, seed) for count, each in SHAPES]
            for track in TRACKS if kind == "embedded" else ():
                rates[track] += [_posted(engine, track, count, each, seed) for count, each in ((10, 1), (2000, 1000))]
    with rig("Mosquitto", "samples") as engine:
        for track in TRACKS:
            rates[track].append(_rate(engine, engine.drain, track, *SHAPES[0], seed))
    header = ["Track", "Mosquitto, 1", "100", "Embedded, 1", "100", "HTTP, 1", "1,000", "Every alert sent, 1"]
    print_table("Samples a second, by samples a message", header, list(rates.values()))


def _posted(engine: Rig, track: str, count: int, each: int, seed: int) -> float:
    """Measure HTTP throughput with one client, which waits for each answer."""
    posts = list(messages({f"h{each}{who}": own for who, own in people(track, 10, count, seed).items()}, each))
    with httpx.Client(base_url=f"http://{engine.http}", headers={"content-type": "application/json"}) as client:
        client.get("/healthz", timeout=60)
        started = time.perf_counter()
        for subject, payload in posts:
            client.post(f"/api/subjects/{subject}/samples", content=payload).raise_for_status()
        return 10 * count / (time.perf_counter() - started)


def behind_refits(seed: int) -> None:
    """Measure the wait when a whole cohort's leptin refits are due together. Glucose has none, and is the control."""
    rows, history, rounds = [], 600, 150
    with rig("Mosquitto") as engine:
        for subjects in (1, 200, 1000):
            rows.append(row := [subjects])
            for track in ("glucose", "leptin"):
                cohort = {
                    f"w{subjects}{who}": own for who, own in people(track, subjects, history + rounds, seed).items()
                }
                engine.send(publishes(messages({who: own[:history] for who, own in cohort.items()}, history)))
                bursts = in_batches(messages(cohort, 1, history), subjects)
                waits = [1000 * engine.send(publishes(burst)) for burst in bursts]
                row += [statistics.median(waits), max(waits)]
    header = ["Subjects in a burst", "Glucose, median", "worst", "Leptin, median", "worst"]
    print_table("Milliseconds from the start of a burst to the reading of somebody behind it", header, rows)


def overload(seed: int) -> None:
    """Offer messages as fast as the broker takes them, which is over twice what the engine can."""
    rows = []
    for kind in ("Mosquitto", "embedded"):
        with rig(kind) as engine:
            process, cohort = psutil.Process(engine.process.pid), people("glucose", 10_000, 90, seed)
            packets = publishes(messages(cohort, 1))
            thirds, memory, started = (
                [packets[start : start + 300_000] for start in (0, 300_000, 600_000)],
                [],
                time.perf_counter(),
            )
            for third in thirds:
                engine.sender.send(third)
                memory.append(process.memory_info().rss / 1e6)
            offered = len(packets) / (time.perf_counter() - started)
            engine.mark()
            taken = len(packets) / (engine.finished_at() - started)
            with closing(open_sqlite_shared(engine.data)) as database:
                stored = sum(1 for who in cohort for _ in Reader(database).samples(who, "glucose"))
            rows.append([kind, offered, taken, *memory, process.memory_info().rss / 1e6, len(packets) - stored])
    header = ["Broker", "Sent/s", "Taken/s", "MB after a third", "two thirds", "all sent", "all done", "Lost"]
    print_table("Overload: 900,000 messages of 10,000 subjects", header, rows)


def restart_seconds(data: Path) -> float:
    """Measure the time from starting the process to the forecast for a known subject's next sample."""
    engine = EngineProcess(data.parent, http=f"127.0.0.1:{free_port()}")
    started = time.perf_counter()
    with engine:
        heard = Wire(engine.port).listen("physio/out/glucose0/glucose_forecast")
        sample = {"signal": "glucose", "time": time.time(), "value": 123, "unit": "mg/dL"}
        Wire(engine.port).send(publishes([("glucose0", encode(sample))]))
        return wait_until(lambda: [at for at, body in heard if json.loads(body)["value"] == 123])[0] - started
