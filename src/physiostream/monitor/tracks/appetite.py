"""This track makes the `appetite` reading, which has four appetite scores and the time until hunger returns."""

from collections.abc import Sequence

from pydantic import Field

from physiostream.estimators.appetite.estimator import HUNGRY_MM, Appetite, AppetiteModel, ImputerModel
from physiostream.estimators.appetite.kernels import HORMONES, IMPUTABLE, MEAL, QUALITIES
from physiostream.estimators.kernel import Floats, State
from physiostream.monitor.readings import ReadingKind, labels, number
from physiostream.monitor.samples.signals import APPETITE_SCALES, SIGNALS
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track
from physiostream.monitor.tracks._meal_scores import MealScore, MealScorer

RULES: RuleTables = {
    "hunger_predicted": {
        "on": "appetite",
        "field": "hunger_in_minutes",
        "below": "30 min",
        "clear": "60 min",
        "severity": "info",
        "message": "Hunger is expected soon",
    }
}

APPETITE = ReadingKind(
    "appetite",
    {
        "scores": dict.fromkeys(APPETITE_SCALES, number("mm")),
        "hunger_in_minutes": number("min"),
        "hormones": {name: number(SIGNALS[name].unit) for name in HORMONES[:IMPUTABLE]},
        "imputed": labels(*HORMONES[:IMPUTABLE]),
    },
    QUALITIES,
)


class Settings(Options):
    """This is the config's `[tracks.appetite]` table."""

    hungry_mm: float = Field(HUNGRY_MM, gt=0, lt=100)
    """A person counts as hungry from this hunger score on."""


def with_meal_energy(block: Block, scorer: MealScorer) -> Floats:
    """Return the block's values, with each meal's energy in kcal as its value."""
    if not len(scores := scorer.score_block(block)):
        return block.values
    values = block.values.copy()
    values[block.channels == MEAL] = scores[:, MealScore._fields.index("energy_kcal")]
    return values


class AppetiteTrack(Track):
    """This track estimates hunger, fullness, satiety and desire to eat from hormones, meals and reports."""

    name = "appetite"
    version = 2
    signals = (*HORMONES, *APPETITE_SCALES, "meal")  # in the order of the kernel's channels
    readings = (APPETITE,)

    def __init__(self, settings: Settings, models: Models) -> None:
        network, imputer = models["appetite"], models["imputer"]
        self._scorer = MealScorer(models)
        self._appetite = Appetite(
            AppetiteModel.model_validate(network), ImputerModel.model_validate(imputer), settings.hungry_mm
        )
        self.settings = {**settings.model_dump(), "appetite": network, "imputer": imputer, **self._scorer.settings}

    def start(self) -> State:
        """Return a new subject's state."""
        return self._appetite.start()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state`, and return a row for each sample, but none for a meal before any hormone or report."""
        return (self._appetite.update(state, block.times, block.channels, with_meal_energy(block, self._scorer)),)


def build(settings: Settings, models: Models) -> list[Track]:
    """Return the one appetite track."""
    return [AppetiteTrack(settings, models)]
