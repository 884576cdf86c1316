"""What every track owes the engine, and what the engine then owes its users."""

import json
import random
from functools import cache

import numpy as np
import pytest
from support import START
from timeline import Timeline

from physiostream.monitor.checked_track import CheckedTrack
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.settings import Settings
from physiostream.monitor.times import DAY, MINUTE
from physiostream.monitor.track import Block, sample_order
from physiostream.simulators.cohort import KINDS

TRACKS = Settings().build_tracks().tracks
every_track = pytest.mark.parametrize("track", TRACKS, ids=lambda track: track.name)


@cache
def one_person(days=6):
    """Everything that anybody could send."""
    records = [record for feed in KINDS.values() for record in feed(np.random.default_rng(7), 0, START, days)]
    leptin = [record for record in records if record["signal"] == "leptin"]
    records += [record | {"signal": "cortisol", "unit": "nmol/L"} for record in leptin]
    for signal in SIGNALS.values():
        if signal.details is None and all(record["signal"] != signal.name for record in records):
            records += [
                {"signal": signal.name, "time": START + step * 30 * MINUTE, "value": 40 + step % 7, "unit": signal.unit}
                for step in range(40)
            ]
    return list({(record["signal"], record["time"]): record for record in records}.values())


def samples_for(track, records=None):
    samples = (parse_sample(record, "p01") for record in records or one_person())
    return sorted((sample for sample in samples if sample.signal in track.signals), key=sample_order)


def furthest(signal):
    lowest, highest = signal.extremes or (signal.low, signal.high)
    return [signal.low, signal.high, f"<{lowest / 2}", f">{highest * 2}"]


def rows_of(track, blocks):
    """The state goes through its bytes between blocks, as it does through a checkpoint."""
    state, outputs = track.start(), []
    for samples in blocks:
        outputs.append([np.array(rows) for rows in track.update(state, Block.of(samples, track.signals))])
        state = np.frombuffer(state.tobytes(), state.dtype).reshape(state.shape).copy()
    return [np.concatenate(rows) for rows in zip(*outputs, strict=True)]


@every_track
def test_restored_blocks_of_any_size_equal_one_block(track):
    samples, chance = samples_for(track), random.Random(1)
    cuts = [0]
    while cuts[-1] < len(samples):
        cuts.append(cuts[-1] + chance.choice([0, 1, 1, 2, 7, 60]))
    whole = rows_of(track, [samples])
    assert any(len(rows) for rows in whole)
    for one, many in zip(whole, rows_of(track, map(samples.__getitem__, map(slice, cuts, cuts[1:]))), strict=True):
        np.testing.assert_array_equal(many, one)


@every_track
def test_rows_fit_their_kind_even_for_extreme_values_and_gaps(track):
    chance, records, shift = random.Random(2), [], 0
    for record in sorted(one_person(), key=lambda record: record["time"]):
        signal = SIGNALS[record["signal"]]
        shift += 400 * DAY * (chance.random() < 0.001)
        records.append(record | {"time": record["time"] + shift})
        if signal.details is None and chance.random() < 0.1:
            records[-1] |= {"value": chance.choice(furthest(signal)), "unit": signal.unit}
    samples = samples_for(track, records)
    rows_of(CheckedTrack(track), [samples])  # the engine does not check a built-in track, so this must
    for kind, rows in zip(track.readings, rows_of(track, [samples]), strict=True):
        assert rows.shape[1] == kind.width
        assert not np.isinf(rows).any()
        assert (np.diff(rows[:, 0]) >= 0).all()
        assert set(rows[:, 0]) <= {sample.time for sample in samples}
        json.dumps(kind.events("p01", rows), allow_nan=False)


@every_track
def test_state_is_small_and_holds_no_object(track):
    assert track.start().nbytes < 16_000
    assert not track.start().dtype.hasobject


@pytest.mark.parametrize("seed", range(3))
def test_any_order_batching_duplication_and_restart_store_the_same_readings(seed):
    chance, records = random.Random(seed), one_person()
    spare = [one | {"device": "spare", "time": one["time"] + 1000} for one in records if one["signal"] == "glucose"]
    records = [one for one in records if one["signal"] != "glucose" or (one["time"] - START) % DAY < 0.9 * DAY] + spare
    calm, rough = Timeline(clock="samples"), Timeline(clock="samples")
    calm.send(records)

    lateness = [DAY / 50, DAY, 100 * DAY][seed]
    sent = records + chance.sample(records, len(records) // 10)
    sent.sort(key=lambda record: record["time"] + (chance.random() < 0.3) * chance.uniform(0, lateness))
    while sent:
        size = chance.choice([1, 1, 3, 20, 300])
        rough.send(sent[:size])
        del sent[:size]
        if chance.random() < 0.04:
            rough.restart()
        if chance.random() < 0.08:
            rough.wait()
    rough.wait()

    assert not rough.told("reject") and not rough.told("notice") and rough.told("revised")
    assert rough.stored("samples") == calm.stored("samples")
    assert {reading["model"].split("/")[0] for reading in calm.stored("readings")} == {track.name for track in TRACKS}
    assert rough.stored("readings") == calm.stored("readings")
