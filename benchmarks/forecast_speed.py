"""Measure the processor time and state size of the forecast and appetite tracks, on one simulated person.

python benchmarks/forecast_speed.py
"""

import time

import numpy as np

from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.track import Block, Models, sample_order
from physiostream.monitor.tracks import appetite, forecast
from physiostream.simulators import metabolism


def microseconds(track, samples, size):
    blocks = [Block.of(samples[i : i + size], track.signals) for i in range(0, len(samples), size)]
    runs = []
    for _ in range(7):
        state, started = track.start(), time.process_time()
        for block in blocks:
            track.update(state, block)
        runs.append(1e6 * (time.process_time() - started) / len(samples))
    return min(runs)


if __name__ == "__main__":
    records = metabolism.feed(np.random.default_rng(0), 2, 1_767_225_600_000, 60)
    samples = sorted((parse_sample(record, "p01") for record in records), key=sample_order)
    for track in [*forecast.build(forecast.Settings(), Models())[:2], *appetite.build(appetite.Settings(), Models())]:
        own = [sample for sample in samples if sample.signal in track.signals and sample.signal != "meal"]
        started = time.process_time()
        track.update(track.start(), Block.of([], track.signals))
        print(f"{track.name}: first call {time.process_time() - started:.1f} s, state {track.start().nbytes} bytes")
        for size in (1, 100):
            print(f"  blocks of {size}: {microseconds(track, own, size):.2f} µs a sample")
