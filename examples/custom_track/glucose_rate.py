"""A track of your own: how fast glucose is changing, and an alert when it falls fast."""

import numpy as np
from pydantic import PositiveFloat

from physiostream.estimators import Floats, State
from physiostream.monitor import Block, Models, Options, ReadingKind, Track, label, number

RATE = ReadingKind("glucose_rate", {"value": number("mg/dL/min"), "trend": label("falling", "steady", "rising")})

RULES = {
    "glucose_falling": {
        "on": "glucose_rate",
        "below": "-2 mg/dL/min",
        "clear": "-1 mg/dL/min",
        "message": "Glucose is falling fast",
    }
}


class Settings(Options):
    """The config's `[tracks.glucose_rate]`."""

    longest_gap_minutes: PositiveFloat = 20


class GlucoseRate(Track):
    name = "glucose_rate"
    version = 1
    signals = ("glucose",)
    readings = (RATE,)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings.model_dump()

    def start(self) -> State:
        return np.zeros(1, [("time", "f8"), ("value", "f8")])

    def update(self, state: State, block: Block) -> list[Floats]:
        times, values = np.append(state["time"], block.times), np.append(state["value"], block.values)
        state["time"], state["value"] = times[-1], values[-1]
        minutes = np.diff(times) / 60_000
        warming_up = (minutes == 0) | (minutes > self.settings["longest_gap_minutes"])
        rate = np.diff(values) / np.where(warming_up, np.nan, minutes)
        trend = np.trunc(rate).clip(-1, 1) + 1
        return [np.column_stack([block.times, warming_up, rate, trend])]


def build(settings: Settings, models: Models) -> list[Track]:
    return [GlucoseRate(settings)]
