"""Measure the accuracy and speed of the HSI, for docs/methods/hsi.md and docs/guides/analyze.md.

Leptin is simulated. Cortisol and the reference filter's inputs are read from DATA.

python benchmarks/hsi_accuracy.py [DATA] [--people N] [--seed N] [--only PART ...]

docs/methods/data.md says where to get the data.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from physiostream.adapters.offline.dataframes import analyze
from physiostream.estimators.pulsatile import drive
from physiostream.estimators.pulsatile.live import CORTISOL, PulsatileEstimator
from physiostream.estimators.pulsatile.pulses import ONSET
from physiostream.monitor.tracks.pulsatile import RULES
from physiostream.simulators.leptin import Person, Sensor, simulate

DAY = 1440
SCENARIOS = {
    "every 10 min": ({}, Sensor()),
    "half-life 25 min": ({"half_life": 25}, Sensor()),
    "half-life 100 min": ({"half_life": 100}, Sensor()),
    "every 5 min": ({}, Sensor((5, 5))),
    "every 5 to 20 min": ({}, Sensor((5, 20))),
    "every 5 to 60 min": ({}, Sensor((5, 60))),
    "every 60 min": ({}, Sensor((60, 60))),
    "spikes, drop-outs, gaps": ({}, Sensor(spikes=2, dropouts=0.5, gaps=0.5)),
    "no pulses": ({"basal_share": 1}, Sensor()),
    "constant drive": ({"rhythm": 0, "wander": 0}, Sensor()),
}


def cohort(rng, people, days, sensor=None, **traits):
    """Simulate people who each start at a random time of day, so that the clock says nothing about their rhythm."""
    persons = [replace(Person.draw(rng), **traits) for _ in range(people)]
    return [simulate(rng, person, days, sensor, rng.uniform(0, DAY)) for person in persons]


def paired(found, true):
    """Count the detected pulses that can be paired with a true pulse within ten minutes."""
    count, left = 0, list(true)
    for onset in np.sort(found):
        near = [other for other in left if abs(other - onset) <= 10]
        if near:
            left.remove(near[0])
            count += 1
    return count


def alerts(minutes, rows):
    """Count how often the default rules fire."""
    fired = 0
    for rule in RULES.values():
        sign, level = (-1, rule["below"]) if "below" in rule else (1, rule["above"])
        firing, since = False, np.inf
        ok = rows[:, drive.QUALITY] == drive.OK
        for minute, index in zip(minutes[ok], rows[ok, drive.INDEX], strict=True):
            since = min(since, minute) if sign * index > sign * level else np.inf
            fired += not firing and minute - since >= 30
            firing = minute - since >= 30 or (firing and sign * index > sign * rule["clear"])
    return fired


def judge(estimator, recording, first_day=1):
    minutes, end = recording.minutes, recording.minutes[-1] - 60
    rows, pulses = estimator.update(estimator.start(), minutes, recording.values)
    judged = (minutes >= first_day * DAY) & np.isfinite(rows[:, drive.INDEX])
    high = (recording.drive > np.median(recording.drive))[judged]
    series = pd.Series(recording.values, pd.to_datetime(minutes, unit="m"))
    average = series.ewm(halflife="30min", times=series.index).mean()
    found, true = (
        onsets[(onsets >= first_day * DAY) & (onsets < end)] for onsets in (pulses[:, ONSET], recording.onsets)
    )
    days = (end - first_day * DAY) / DAY
    return {
        "paired": paired(found, true) / days,
        "found": len(found) / days,
        "true": len(true) / days,
        "wrong": np.mean((rows[judged, drive.INDEX] > 0.5) != high),
        "average wrong": np.mean((average > average.rolling("1D").median())[judged] != high),
        "Brier": np.mean((rows[judged, drive.INDEX] - high) ** 2),
        "alerts a day": alerts(minutes, rows) / (minutes[-1] / DAY - 1),
    }


def summary(estimator, recordings, first_day=1):
    people = pd.DataFrame([judge(estimator, recording, first_day) for recording in recordings])
    mean = people.mean()
    return {
        "F1": 2 * mean["paired"] / (mean["found"] + mean["true"] + 1e-9),
        "precision": mean["paired"] / (mean["found"] + 1e-9),
        "false a day": mean["found"] - mean["paired"],
        **mean["wrong":],
        "most alerts": people["alerts a day"].max(),
    }


def live(rng, options):
    estimator = PulsatileEstimator()
    table = {
        name: summary(estimator, cohort(rng, options.people, 5, sensor, **traits))
        for name, (traits, sensor) in SCENARIOS.items()
    }
    table["rhythm off"] = summary(PulsatileEstimator(rhythm=False), cohort(rng, options.people, 5))
    table["day 11"] = summary(estimator, cohort(rng, options.people, 11), 10)
    for hours in (8, -8):
        shifted = cohort(rng, options.people, 11, shift_day=7, shift_hours=hours)
        table[f"day 11, 3 days after {hours:+} h"] = summary(estimator, shifted, 10)
    print(pd.DataFrame(table).T.round(3).to_string())


def speed(rng, options):
    estimator, (recording,) = PulsatileEstimator(), cohort(rng, 1, 60)
    minutes, values, costs = recording.minutes, recording.values, np.full(len(recording.minutes), np.inf)
    estimator.update(estimator.start(), minutes, values)
    began = time.process_time()
    for _ in range(10):
        estimator.update(estimator.start(), minutes, values)
    print(f"{(time.process_time() - began) / 10 / len(minutes) * 1e6:.1f} µs a sample in a block")
    for _ in range(3):
        state = estimator.start()
        for at in range(len(minutes)):
            began = time.perf_counter()
            estimator.update(state, minutes[at : at + 1], values[at : at + 1])
            costs[at] = min(costs[at], time.perf_counter() - began)
    print(f"{costs.mean() * 1e6:.1f} µs one at a time; the slowest {costs.max() * 1e6:.0f} µs; {state.nbytes} bytes")


def protocol(rng, **traits):
    """Return each estimator's p-value for sleep against wake, in 18 people sampled from 09:00 to 09:00."""
    start, records = pd.Timestamp("2026-01-01T09:00Z").value // 10**6, []
    for number in range(18):
        recording = simulate(rng, replace(Person.draw(rng), **traits), 1.001, clock=9 * 60)
        records += [record | {"subject": f"p{number}"} for record in recording.records(start)]
    tests = analyze(pd.DataFrame(records), sleep="23:00-07:30", timezone="UTC").tests.set_index("estimator")
    return tests["p_value"].where(tests["median_change"] > 0, -tests["p_value"])


def study(rng, options):
    for name, traits, cohorts in (("rhythm", {}, options.people // 5), ("no rhythm", {"rhythm": 0}, options.people)):
        signed = pd.DataFrame([protocol(rng, **traits) for _ in range(cohorts)])
        above, either = ((signed > 0) & (signed < 0.01)).sum(), (signed.abs() < 0.05).sum()
        print(f"{name}, {cohorts} cohorts: sleep above wake, p < 0.01 {above.to_dict()}; p < 0.05 {either.to_dict()}")


def cortisol(rng, options):
    folder = options.data / "pulsatile"
    days = pd.read_csv(folder / "cortisol.csv").dropna().merge(pd.read_csv(folder / "cortisol_start_clock.csv"))
    days["minute"] = pd.to_timedelta(days["start_clock"] + ":00").dt.total_seconds() / 60 + days["time_min"]
    estimator, higher, pulses = PulsatileEstimator(CORTISOL), [], []
    for _, day in days.groupby("subject"):
        rows, found = estimator.update(
            estimator.start(), day["minute"].to_numpy(copy=True), day["value"].to_numpy(copy=True)
        )
        hours = day["minute"] % DAY / 60
        higher.append(
            np.nanmean(rows[hours.between(7, 10), drive.INDEX])
            > np.nanmean(rows[(hours >= 23) | (hours <= 2), drive.INDEX])
        )
        pulses.append(len(found))
    print(f"morning above night on {sum(higher)} of {len(higher)} days")
    print(f"pulses a day: {min(pulses)} to {max(pulses)}, median {np.median(pulses):.0f}")
    days["time"] = pd.Timestamp("2026-01-01T00:00Z") + pd.to_timedelta(days["minute"], "min")
    began = time.process_time()
    analysis = analyze(
        days.assign(signal="cortisol")[["subject", "time", "signal", "value", "unit"]],
        sleep="23:00-07:30",
        timezone="UTC",
    )
    with tempfile.TemporaryDirectory() as report:
        analysis.save(report)
    print(f"analysed in {time.process_time() - began:.1f} s of CPU; converged: {analysis.fits['converged'].mean():.1%}")


def oracle(rng, options):
    inputs = pd.read_csv(options.data / "leptin-oracle/mppcont_sim/inputs.csv")
    bins, model = np.zeros((len(inputs), drive.BIN_COLUMNS)), drive.published_model()
    bins[:, [drive.SPAN, drive.LEVEL_WEIGHT, drive.TRIALS]] = 1
    bins[:, [drive.COUNT, drive.SIZE, drive.LEVEL]] = inputs[["n", "r", "s"]]
    for updates in (1, 500):
        fit, began = np.array([(-2.9, 1, 0, 0.5, 0.05, 0, 1, 0.05, 0.05)], drive.PARAMETERS), time.process_time()
        made = drive.converge(fit, model, bins, 0.0, updates)[1]
    print(f"{(time.process_time() - began) / made * 1e3:.2f} ms an EM iteration on {len(bins)} bins")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (live, speed, study, cortisol, oracle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds pulsatile/ and leptin-oracle/")
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", nargs="+", choices=parts)
    options = parser.parse_args()
    for name in options.only or list(parts)[: 5 if options.data else 3]:
        print(f"\n{name}")
        parts[name](np.random.default_rng(options.seed), options)
