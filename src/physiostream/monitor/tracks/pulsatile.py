"""Leptin and cortisol: secretory pulses, and an index of the drive behind them."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from pydantic import Field

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.pulsatile.drive import QUALITIES
from physiostream.estimators.pulsatile.live import CORTISOL, LEPTIN, Hormone, PulsatileEstimator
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


class Kinetics(Options):
    """Overrides for one hormone. The half-life is only where each person's own estimate starts."""

    infusion_rate: float | None = Field(default=None, ge=0.07, le=2)
    half_life: float | None = Field(default=None, ge=12, le=300)


class Settings(Options):
    rhythm: bool = True
    """False leaves the published filter: a random walk alone."""
    leptin: Kinetics = Kinetics()
    cortisol: Kinetics = Kinetics()

    def hormone(self, signal: str) -> Hormone:
        return replace(HORMONES[signal], **getattr(self, signal).model_dump(exclude_none=True))


class PulsatileTrack(Track):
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
        return self._estimator.start()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        rows, found = self._estimator.update(state, block.times / MINUTE, block.values)
        rows[:, SAMPLE_TIME] = block.times
        if not len(found):
            return rows, self._no_pulses
        confirming = rows[found[:, 0].astype(int)]
        pulses = np.empty((len(found), 5))
        pulses[:, SAMPLE_TIME] = pulses[:, 3] = confirming[:, SAMPLE_TIME]
        pulses[:, QUALITY] = confirming[:, QUALITY] != 0
        pulses[:, 2], pulses[:, 4] = np.rint(found[:, 1] * 60) * SECOND, found[:, 2]
        return rows, pulses


def build(settings: Settings, models: Models) -> list[Track]:
    return [PulsatileTrack(signal, settings) for signal in HORMONES]
