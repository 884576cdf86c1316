"""Measure how soon a simulated drop of one stage is found, and how often stable people get a false alert.

python benchmarks/motor_decline.py [--people 200] [--seed 1]
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import typer

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import DAY
from physiostream.monitor.track import Block, Models, Track
from physiostream.monitor.tracks import gait, taps
from physiostream.simulators import motor

START = 1_767_258_000_000
CASES = {
    "default": motor.Person(),
    "one round of ten taps": motor.Person(rounds=1),
    "drop of 0.6 stage": motor.Person(drop=0.6),
    "twice the daily spread": motor.Person(daily_sd=0.3),
}


def alert_days(track: Track, records: list[dict]) -> np.ndarray:
    block = Block.of([parse_sample(record, "p") for record in records], track.signals)
    (rows,) = track.update(track.start(), block)
    rows = rows[rows[:, 1] == 0]
    declined = rows[:, track.readings[0].columns["decline"][0]] == 1
    return (rows[1:, 0][declined[1:] & ~declined[:-1]] - START) // DAY


def study(track: Track, simulate: Callable, case: motor.Person, people: int, rng: np.random.Generator) -> dict:
    """Each person starts in one of the four stages that have a worse one, and drops after 10 to 60 days."""
    found, found_later, false_alerts = 0, 0, 0
    for index in range(people):
        stable = replace(case, severity=index % 4 + rng.uniform(-0.15, 0.15))
        false_alerts += len(alert_days(track, simulate(rng, stable, START, 365)))
        drop_day = int(rng.integers(10, 61))
        delays = alert_days(track, simulate(rng, replace(stable, drop_day=drop_day), START, drop_day + 7)) - drop_day
        found += any((delays >= 0) & (delays < 3))
        found_later += any(delays >= 0)
    return {"within_3": found / people, "within_7": found_later / people, "false_a_year": false_alerts / people}


def main(people: int = 200, seed: int = 1) -> None:
    for plugin, simulate in ((taps, motor.taps), (gait, motor.strides)):
        (track,) = plugin.build(plugin.Settings(), Models())
        results = (
            {"track": track.name, "case": name, **study(track, simulate, case, people, np.random.default_rng(seed))}
            for name, case in CASES.items()
            if plugin is taps or case.rounds > 1
        )
        show(results, Format.table)


if __name__ == "__main__":
    typer.run(main)
