"""Measure what a glucose sample costs as the cohort and the history grow."""

from collections import deque
from statistics import median

from live_speed import rig, warmed_feed
from msgspec.structs import replace
from workloads import in_batches, messages, people, print_table, seconds, stored_engine, take

from physiostream.adapters.clock import now
from physiostream.monitor.replay import replay
from physiostream.monitor.samples.sample import parse_sample

COHORTS, HISTORIES = (100, 1000, 10_000, 100_000), (100, 1000, 10_000)
TIMED, ROUNDS = 100_000, 3
"""Each round has at least this many samples."""


def _stored_us(subjects: int, history: int, each: int, seed: int) -> float:
    """Time decoding, estimating and committing at 100 messages per commit, so that no subject is in a commit twice."""
    steps = each * max(1, TIMED // (subjects * each))
    cohort = people("glucose", subjects, history + ROUNDS * steps, seed)
    with stored_engine() as (processor, _):
        take(processor, messages({who: own[:history] for who, own in cohort.items()}, min(history, 250)), 200)
        rounds = in_batches(messages(cohort, each, history), subjects * steps // each)
        return 1e6 * median(take(processor, iter(feed), 100) for feed in rounds) / (subjects * steps)


def _backlog_us(subjects: int, seed: int) -> float:
    steps = max(2, 2 * TIMED // subjects)
    with rig("Mosquitto") as engine:
        return 1e6 * engine.drain(warmed_feed(engine, "glucose", subjects, steps, 1, seed, "b")) / (subjects * steps)


def _replay_us(subjects: int, seed: int) -> float:
    """Time a replay of 100 samples per subject that builds every event, but reads no file and prints nothing."""

    def run() -> None:
        samples = (replace(own[step], subject=who) for step in range(100) for who, own in cohort.items())
        for outcome in replay(samples, now()):
            deque(outcome.pages(), 0)

    lives = [[parse_sample(record, "any") for record in own] for own in people("glucose", 3, 100, seed).values()]
    cohort = {f"s{number}": lives[number % 3] for number in range(subjects)}
    starting = min(seconds(lambda: list(replay([], now()))) for _ in range(5))
    return 1e6 * (median(seconds(run) for _ in range(1 + 4000 // subjects)) - starting) / (100 * subjects)


def growth(seed: int) -> None:
    rows = (
        [
            f"{subjects:,}",
            _stored_us(subjects, 5, 1, seed),
            _replay_us(subjects, seed),
            _backlog_us(subjects, seed),
        ]
        for subjects in COHORTS
    )
    header = ["Subjects", "Steady", "`replay`", "A backlog on Mosquitto"]
    print_table("µs a sample, at one a message", header, rows)
    rows = ([f"{size:,}", *(_stored_us(1000, size, each, seed) for each in (1, 100))] for size in HISTORIES)
    print_table("µs a sample, for 1,000 subjects", ["Samples of history", "1 a message", "100"], rows)
