"""Measure every speed figure of docs/reference/performance.md, on simulated data. Name sections to run only those."""

import argparse
import gc
import multiprocessing
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import live_speed
import psutil
from growth import growth
from workloads import (
    TRACKS,
    encode,
    in_batches,
    messages,
    people,
    print_table,
    seconds,
    stored_engine,
    take,
    write_file,
)

from physiostream.adapters.cli import GC_THRESHOLDS
from physiostream.adapters.clock import now
from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.runtime.runner import freeze_gc
from physiostream.adapters.store.outbox import MQTT
from physiostream.adapters.store.sqlite import FILE_NAME, open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.engine import Clock, Engine
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import DAY

from support import COMMAND  # isort: skip


def command(*arguments: object, program: list[str] = COMMAND) -> float:
    line = [*program, *map(str, arguments)]
    return seconds(partial(subprocess.run, line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True))


def files(seed: int) -> None:
    def row(track: str, folder: Path) -> list[object]:
        small = write_file(folder / "small.jsonl", people(track, 1, 100, seed))
        large, data = write_file(folder / "large.jsonl", cohort := people(track, 200, 1000, seed)), folder / track
        command("replay", small)  # loads the kernels into the page cache
        whole = [
            command("replay", large, "--format", "jsonl"),
            command("import", large, "--data", data),
            *(command("export", what, "--data", data, "--format", "jsonl") for what in ("samples", "readings")),
        ]
        (engine := Engine()).warm_up()
        block = seconds(lambda: engine.feed([parse_sample(one, who) for who in cohort for one in cohort[who]], now()))
        own = [parse_sample(one, "alone") for one in cohort[f"{track}0"]]
        singly = [seconds(partial(engine.feed, [sample], now())) for sample in own]
        return [
            track,
            command("replay", small),
            *(200_000 / one for one in [*whole, block]),
            1000 / sum(singly),
            1000 * max(singly),
        ]

    header = ["Track", "`replay` of 100, s", "`replay`", "`import`", "`export samples`", "`export readings`"]
    header += ["Python, one block", "Python, singly", "Slowest sample, ms"]
    with TemporaryDirectory() as name:
        print_table("Samples a second, of 200,000, start-up included", header, (row(one, Path(name)) for one in TRACKS))
        file = write_file(Path(name, "long.jsonl"), people("glucose", 200, 2500, seed))
        ours, theirs = command("replay", file, "--format", "jsonl"), command(file, program=live_speed.HANDWRITTEN)
        leptin = [write_file(Path(name, f"{count}.jsonl"), people("leptin", count, 1000, seed)) for count in (1, 30)]
        glucose = [write_file(Path(name, f"g{count}.jsonl"), people("glucose", count, 2000, seed)) for count in (6, 60)]
        rows: list[list[object]] = [
            ["`--help`", min(command("--help") for _ in range(5))],
            ["`replay` of 500,000 glucose samples, printing every event", ours],
            ["The hand-written model loop on that file, printing nothing", theirs],
            *(
                [f"`analyze`, a week, {n} in the cohort", command("analyze", file, "--out", f"{file}.out")]
                for n, file in zip((1, 30), leptin, strict=True)
            ),
            *(
                [
                    f"`train forecast`, a week, {n} in the cohort",
                    command("train", "forecast", file, "--output", f"{file}.json"),
                ]
                for n, file in zip((6, 60), glucose, strict=True)
            ),
        ]
        print_table("Whole commands", ["Command", "Seconds"], rows)


def _crowd(track: str, seed: int) -> list[object]:
    with stored_engine() as (processor, _):
        take(processor, messages(people(track, 100_000, 5, seed), 5))
        held = psutil.Process().memory_info().rss / 1e9
        processor.transact(lambda now: processor.engine.tick(now + DAY))
        return [track, held, processor.engine.subjects_in_memory]


def size(seed: int) -> None:
    def on_disk(track: str, each: int, clock: Clock = "wall") -> float:
        with stored_engine(clock) as (processor, data):
            for feed in in_batches(messages(people(track, 20, 3000, seed), each), 500):
                take(processor, iter(feed), 20)
                processor.outbox.trim(MQTT, 0)  # as a broker's confirmations would
            processor.store.commit()
            processor.store.database.scrub()
            return (data / FILE_NAME).stat().st_size / 60_000

    def imported(track: str) -> float:
        with TemporaryDirectory() as folder:
            command("import", write_file(Path(folder, "feed.jsonl"), people(track, 20, 3000, seed)), "--data", folder)
            return Path(folder, FILE_NAME).stat().st_size / 60_000

    state = {track.name: track.start().nbytes for track in Engine().tracks}
    print_table("Bytes of state for each subject", list(state), [[f"{size:,}" for size in state.values()]])
    rows = ([one, on_disk(one, 1), on_disk(one, 100), imported(one), on_disk(one, 1, "samples")] for one in TRACKS)
    header = ["Track", "1 a commit", "100", "`import`", "1 a commit, with every alert sent"]
    print_table("Bytes on disk for a sample and its readings", header, rows)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        crowds = fresh.map(_crowd, ["glucose", "leptin"], [seed] * 2)
        print_table("100,000 subjects", ["Track", "GB", "In memory after a quiet day"], crowds)


def restart(seed: int) -> None:
    cohort, rows = people("glucose", 1000, 10_000, seed), list[list[object]]()
    with TemporaryDirectory() as folder:
        with open_exclusive(data := Path(folder, "data")) as database:
            processor = Processor(Config(), Store(database), "wall")
            take(processor, messages(cohort, 500), 100)
            for name, back in (("an hour", 12), ("a day", 288), ("a month", 8640)):
                take(
                    processor,
                    iter([("glucose1", encode(cohort["glucose1"][-back] | {"value": 99, "action": "correct"}))]),
                )
                rows.append(
                    [f"Rewind and rebuild {name}", seconds(partial(processor.transact, processor.engine.settle))]
                )
        rows.append(["Restart, to the first new reading", live_speed.restart_seconds(data)])
    print_table("With 10 million samples stored", ["", "Seconds"], rows)


SECTIONS: dict[str, Callable[[int], None]] = {
    "handwritten": live_speed.beside_handwritten,
    "live": live_speed.every_track,
    "refits": live_speed.behind_refits,
    "files": files,
    "growth": growth,
    "size": size,
    "restart": restart,
    "overload": live_speed.overload,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=int(time.time()) % 1000, help="a new one each time by default")
    options = parser.parse_args()
    print(f"seed {options.seed}")
    gc.set_threshold(*GC_THRESHOLDS)
    for section in options.sections or SECTIONS:
        gc.collect()
        freeze_gc()
        SECTIONS[section](options.seed)
