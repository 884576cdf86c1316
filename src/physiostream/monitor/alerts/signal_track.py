"""A signal track passes on a signal's own values as readings, for the rules on it. They are not stored or published."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel
from physiostream.monitor.alerts.kernels import CENSORED_BY
from physiostream.monitor.readings import ReadingKind, number
from physiostream.monitor.samples.sample import Censored
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.track import Block, Track

_DEVICES = 4
_DEVICE, _TIME, _VALUE = range(3)


class SignalTrack(Track):
    """Turns the samples of one signal into rows that a rule can read.

    With `hears_standby`, a row has the lowest and the highest of the newest values of the devices in use. So a low on
    any device alerts, and two devices that disagree give one alert. A rate needs one device's values.
    """

    version = 2

    def __init__(self, signal: str, *, hears_standby: bool) -> None:
        self.name, self.signals = f"{'measured' if hears_standby else 'rate'}_{signal}", (signal,)
        self.readings = (ReadingKind(signal, {"value": [number(SIGNALS[signal].unit)] * 2}),)
        self.hears_standby = hears_standby
        self._in_use_ms = float(SIGNALS[signal].takeover_ms if hears_standby else 0)

    def start(self) -> State:
        """Return a table with room for the newest value of each device."""
        return np.zeros((_DEVICES, 3))

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Return a row for each sample."""
        origins = np.array([_origin(sample.device, sample.censored) for sample in block.samples], np.int64)
        return (_extremes(state, block.times, block.values, origins, self._in_use_ms),)


@lru_cache(maxsize=2**17)
def _origin(device: str, censored: Censored | None) -> int:
    """Return both as one number, since each further column would cost as much as the kernel."""
    return 3 * zlib.crc32(device.encode()) + ("below", None, "above").index(censored)


@kernel
def _extremes(devices: Floats, times: Floats, values: Floats, origins: Ints, in_use_ms: float) -> Floats:
    rows = np.empty((len(times), 4))
    for i in range(len(times)):
        device, value = origins[i] // 3, values[i] + (origins[i] % 3 - 1) * CENSORED_BY
        lowest = highest = value
        own, quietest = -1, 0
        for other in range(len(devices)):
            if devices[other, _TIME] < devices[quietest, _TIME]:
                quietest = other
            if devices[other, _DEVICE] == device:
                own = other if own < 0 else own
            elif times[i] - devices[other, _TIME] < in_use_ms:
                lowest, highest = min(lowest, devices[other, _VALUE]), max(highest, devices[other, _VALUE])
        place = quietest if own < 0 else own
        devices[place, _DEVICE], devices[place, _TIME], devices[place, _VALUE] = device, times[i], value
        rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3] = times[i], 0, lowest, highest
    return rows
