"""These tracks make the `{signal}_forecast` readings, which say where glucose and each hormone are heading."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from physiostream.estimators.forecast.kernels import AMOUNTS, KNOTS, OWN, OWN_BOUND
from physiostream.estimators.forecast.narx import HORIZONS, NO_MEALS, ForecastModel, Narx, NarxModel, StuckTest
from physiostream.estimators.kernel import Floats, Ints, State
from physiostream.monitor.readings import ReadingKind, number
from physiostream.monitor.samples.signals import SIGNALS, STUCK_MINUTES
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track
from physiostream.monitor.tracks._meal_scores import MealScore, MealScorer

HORMONES = ("glp1", "cck", "pyy", "ghrelin", "insulin")
FORECAST_SIGNALS = ("glucose", *HORMONES)

RULES: RuleTables = {
    "glucose_low_predicted": {
        "on": "glucose_forecast",
        "below": "70 mg/dL",
        "within": "30 min",
        "clear": "80 mg/dL",
        "message": "Glucose is forecast to be low",
    },
}


class Settings(Options):
    """This is the config's `[tracks.forecast]` table."""

    horizons_minutes: Annotated[
        tuple[Annotated[int, Field(ge=1, le=KNOTS[-1])], ...],
        Field(min_length=1, max_length=12),
        AfterValidator(lambda minutes: tuple(sorted(set(minutes)))),
    ] = HORIZONS


def signals_for(signal: str) -> tuple[str, ...]:
    """Return the signals that feed one forecast, in the order of the kernel's channels.

    Glucose stays apart from the hormones, so that a sensor's sample costs one forecast and a late assay redoes none.
    """
    return (signal, "meal", *(other for other in HORMONES if signal in HORMONES and other != signal))


_AMOUNT_COLUMNS = np.array([MealScore._fields.index(name) for name in AMOUNTS])


def meal_amounts(block: Block, scorer: MealScorer) -> Floats:
    """Return a row for each meal in the block: its energy in kcal, carbohydrate in grams, and glycemic load."""
    return scorer.score_block(block).take(_AMOUNT_COLUMNS, axis=1)


class ForecastTrack(Track):
    """This track forecasts one signal at each of its samples."""

    version = 3

    def __init__(self, signal: str, model: NarxModel, horizons: Sequence[int], scorer: MealScorer) -> None:
        self.name, self.signals = f"{signal}_forecast", signals_for(signal)
        self.waits_for = (signal,)
        known = SIGNALS[signal]
        level = number(known.unit)
        points = [{"minutes": minutes, "value": level, "low": level, "high": level} for minutes in horizons]
        self.readings = (ReadingKind(self.name, {"value": level, "points": points}, ("ok", "warming_up", "stuck")),)
        self.settings = {"horizons_minutes": list(horizons), "model": model.model_dump(mode="json"), **scorer.settings}
        stuck = StuckTest(STUCK_MINUTES * MINUTE, known.fresh_ms, *known.measurable) if known.streams else StuckTest()
        self._narx, self._scorer = Narx(model, horizons, (known.low, known.high), stuck), scorer

    def start(self) -> State:
        """Return a new subject's state."""
        return self._narx.start()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state`, and return a row for each sample of the forecast signal."""
        meals = meal_amounts(block, self._scorer) if np.count_nonzero(block.channels) else NO_MEALS
        return (self._narx.update(state, block.times, _channels(block), block.values, meals),)


def _channels(block: Block) -> Ints:
    """Return the block's channels, with `OWN_BOUND` for each own sample that is a bound."""
    for sample in block.samples:
        if sample.censored:
            is_bound = np.array([one.censored is not None for one in block.samples])
            return np.where(is_bound & (block.channels == OWN), OWN_BOUND, block.channels)
    return block.channels


def build(settings: Settings, models: Models) -> list[Track]:
    """Return a track for each signal that is forecast."""
    fitted, scorer = ForecastModel.model_validate(models["forecast"]).signals, MealScorer(models)
    if fitted.keys() != set(FORECAST_SIGNALS):
        raise ValueError(f"the forecast model needs exactly the signals {', '.join(FORECAST_SIGNALS)}")
    return [ForecastTrack(signal, fitted[signal], settings.horizons_minutes, scorer) for signal in FORECAST_SIGNALS]
