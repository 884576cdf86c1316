"""A signal track passes on a signal's own values as readings, for the rules on it. They are not stored or published."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel
from physiostream.monitor.alerts.kernels import CENSORED_BY
from physiostream.monitor.readings import SAMPLE_TIME, ReadingKind, number
from physiostream.monitor.samples.signals import SIGNALS, Censored
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, Track

_DEVICES = 4
_DEVICE, _TIME, _VALUE, _UNCHANGED_SINCE = range(4)  # columns of the state
_LOWEST, _HIGHEST, _UNCHANGED, _WIDTH = range(2, 6)  # columns of a row
_SIDES = ("below", None, "above")
_SIDE_COUNT, _UNCENSORED = len(_SIDES), _SIDES.index(None)


class SignalTrack(Track):
    """Turns the samples of one signal into rows that a rule can read.

    With `hears_standby`, a row has the lowest and the highest of the newest values of the devices in use. So a low on
    any device alerts, and two devices that disagree give one alert. A rate needs one device's values.
    `unchanged` is the longest that one of those devices has been repeating its value.
    """

    version = 3

    def __init__(self, signal: str, *, hears_standby: bool) -> None:
        self.name, self.signals = f"{'measured' if hears_standby else 'rate'}_{signal}", (signal,)
        known = SIGNALS[signal]
        self.readings = (ReadingKind(signal, {"value": [number(known.unit)] * 2, "unchanged": number("min")}),)
        self.hears_standby = hears_standby
        floor, ceiling = known.measurable
        self._limits = np.array([known.takeover_ms if hears_standby else 0, known.fresh_ms, floor, ceiling], float)

    def start(self) -> State:
        """Return a table with room for the newest value of each device."""
        return np.zeros((_DEVICES, 4))

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Return a row for each sample."""
        origins = np.array([_origin(sample.device, sample.censored) for sample in block.samples], np.int64)
        return (_extremes(state, block.times, block.values, origins, self._limits),)


@lru_cache(maxsize=2**17)
def _origin(device: str, censored: Censored | None) -> int:
    """Return both as one number, since each further column would cost as much as the kernel."""
    return len(_SIDES) * zlib.crc32(device.encode()) + _SIDES.index(censored)


@kernel
def _extremes(devices: Floats, times: Floats, values: Floats, origins: Ints, limits: Floats) -> Floats:
    in_use_ms, fresh_ms, floor, ceiling = limits
    rows = np.zeros((len(times), _WIDTH))
    for i in range(len(times)):
        device, side = divmod(origins[i], _SIDE_COUNT)
        value = values[i] + (side - _UNCENSORED) * CENSORED_BY
        lowest = highest = value
        own, quietest, unchanged_ms = -1, 0, 0.0
        for other in range(len(devices)):
            if devices[other, _TIME] < devices[quietest, _TIME]:
                quietest = other
            if devices[other, _DEVICE] == device:
                own = other if own < 0 else own
            elif times[i] - devices[other, _TIME] < in_use_ms:
                lowest, highest = min(lowest, devices[other, _VALUE]), max(highest, devices[other, _VALUE])
                unchanged_ms = max(unchanged_ms, devices[other, _TIME] - devices[other, _UNCHANGED_SINCE])
        place = quietest if own < 0 else own
        # People really do stay at a sensor's Low or High for hours, however its app writes them.
        is_measured = value == values[i] and floor < value < ceiling
        is_repeat = own >= 0 and devices[own, _VALUE] == value and times[i] - devices[own, _TIME] <= fresh_ms
        if not (is_measured and is_repeat):
            devices[place, _UNCHANGED_SINCE] = times[i]
        unchanged_ms = max(unchanged_ms, times[i] - devices[place, _UNCHANGED_SINCE])
        devices[place, _DEVICE], devices[place, _TIME], devices[place, _VALUE] = device, times[i], value
        rows[i, SAMPLE_TIME], rows[i, _LOWEST], rows[i, _HIGHEST] = times[i], lowest, highest
        rows[i, _UNCHANGED] = unchanged_ms / MINUTE
    return rows
