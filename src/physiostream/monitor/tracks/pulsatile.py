"""Report the secretory pulses of leptin and cortisol, and an index of the drive behind each."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from pydantic import Field

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.pulsatile.drive import OK, QUALITIES
from physiostream.estimators.pulsatile.live import CORTISOL, LEPTIN, Hormone, PulsatileEstimator
from physiostream.estimators.pulsatile.pulses import CONFIRMED_BY, ONSET, SIZE
from physiostream.monitor.readings import QUALITY, SAMPLE_TIME, TIME, ReadingKind, number
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import MINUTE, SECOND
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track

_SATIETY = {"on": "hsi", "hold": "30 min", "severity": "info"}
RULES: RuleTables = {
    "low_satiety": {**_SATIETY, "below": 0.1, "clear": 0.4, "message": "Satiety is low"},
    "high_satiety": {**_SATIETY, "above": 0.9, "clear": 0.6, "message": "Satiety is high"},
}
HORMONES = {"leptin": LEPTIN, "cortisol": CORTISOL}
INDEX_NAMES = {"leptin": "hsi", "cortisol": "cortisol_index"}
_TIME, _DETECTED_AT, _VALUE = range(QUALITY + 1, QUALITY + 4)  # the fields of a pulse reading


class Kinetics(Options):
    """These override one hormone's kinetics. The half-life is only where each person's own estimate starts."""

    infusion_rate: float | None = Field(default=None, ge=0.07, le=2)
    half_life: float | None = Field(default=None, ge=12, le=300)


class Settings(Options):
    """These are the options of `[tracks.pulsatile]`."""

    rhythm: bool = True
    """Without the daily rhythm, the filter is the published one: a random walk alone."""
    leptin: Kinetics = Kinetics()
    cortisol: Kinetics = Kinetics()

    def hormone(self, signal: str) -> Hormone:
        """Return this signal's hormone, with the configured overrides."""
        return replace(HORMONES[signal], **getattr(self, signal).model_dump(exclude_none=True))


class PulsatileTrack(Track):
    """This track turns one hormone's samples into an index reading for each, and a reading for each pulse."""

    version = 4

    def __init__(self, signal: str, settings: Settings) -> None:
        hormone = settings.hormone(signal)
        self.name, self.signals = signal, (signal,)
        self.settings = {"rhythm": settings.rhythm, "hormone": asdict(hormone)}
        index = {name: number() for name in ("value", "state", "low", "high", "median")}
        pulse = {"time": TIME, "detected_at": TIME, "value": number(SIGNALS[signal].unit)}
        self.readings = (ReadingKind(INDEX_NAMES[signal], index, QUALITIES), ReadingKind(f"{signal}_pulse", pulse))
        self._estimator = PulsatileEstimator(hormone, rhythm=settings.rhythm)
        self._no_pulses = np.zeros((0, self.readings[1].width))

    def start(self) -> State:
        """Return the state of a person with no samples yet."""
        return self._estimator.start()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state` over the block, and return the index rows and the pulse rows."""
        rows, found = self._estimator.update(state, block.times / MINUTE, block.values)
        rows[:, SAMPLE_TIME] = block.times
        if not len(found):
            return rows, self._no_pulses
        confirming = rows[found[:, CONFIRMED_BY].astype(int)]
        pulses = np.empty((len(found), self._no_pulses.shape[1]))
        pulses[:, SAMPLE_TIME] = pulses[:, _DETECTED_AT] = confirming[:, SAMPLE_TIME]
        pulses[:, QUALITY] = confirming[:, QUALITY] != OK  # `warming_up` unless the index is `ok`
        pulses[:, _TIME] = np.rint(found[:, ONSET] * 60) * SECOND
        pulses[:, _VALUE] = found[:, SIZE]
        return rows, pulses


def build(settings: Settings, models: Models) -> list[Track]:
    """Return a track for each hormone."""
    return [PulsatileTrack(signal, settings) for signal in HORMONES]
