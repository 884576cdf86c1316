"""Infer a stage from three scores, by Mamdani's fuzzy method.

It takes the minimum for AND and for implication, the maximum to aggregate, and the centroid as the crisp value.
"""

from functools import cached_property
from itertools import pairwise, product
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from physiostream.estimators.kernel import Floats, Ints, kernel

TOP_SCORE = 10.0
_STEP = 0.01  # the sets are sampled this finely
_UNIVERSE = np.linspace(0, TOP_SCORE, round(TOP_SCORE / _STEP) + 1)
STAGES = ("advanced", "late", "average", "early", "healthy")


def _trapezoid(corners: list[float]) -> list[float]:
    """Check a set's corners and return four of them. A triangle's peak is repeated."""
    if corners != sorted(corners) or corners[-1] - corners[0] < 10 * _STEP:
        raise ValueError(f"the corners {corners} must rise from left to right, over at least {10 * _STEP}")
    return [*corners[:2], *corners[-2:]]


Corners = Annotated[
    list[Annotated[float, Field(ge=0, le=TOP_SCORE)]], Field(min_length=3, max_length=4), AfterValidator(_trapezoid)
]


class RuleBase(BaseModel):
    """Infer a stage of tap performance from three scores. This is a `tap_rules` model file.

    A file is refused unless every input gets a stage, and a better input never gets a worse one. The shipped sets, and
    five of the rules, are those of Lauraitis et al. (2018), doi 10.1155/2018/4581272.

    >>> from physiostream.estimators.models import shipped_model
    >>> centroids, stages = RuleBase(**shipped_model("tap_rules")).infer(np.array([[8.47, 8.03, 7.67]]))
    >>> f"{centroids[0]:.2f} {STAGES[stages[0]]}"
    '8.81 healthy'
    """

    model_config = ConfigDict(extra="forbid", frozen=True, title="tap_rules")

    model: Literal["tap_rules"]
    format: Literal[1]
    inputs: Annotated[dict[str, Corners], Field(min_length=2, max_length=9)]
    """All three inputs share these sets, which run from the worst to the best."""
    stages: dict[str, Corners]
    rules: dict[str, str]

    @model_validator(mode="after")
    def _sets_cover_every_score(self) -> Self:
        if set(self.stages) != set(STAGES):
            raise ValueError(f"[stages] must have exactly {', '.join(STAGES)}")
        sets = list(self.inputs.items())
        if sets[0][1][1] > 0 or sets[-1][1][2] < TOP_SCORE:
            raise ValueError("the outer input sets need shoulders, as in [0, 0, 2, 4] and [6.6, 8.5, 10, 10]")
        for (name, lower), (next_name, upper) in pairwise(sets):
            if lower[3] - upper[0] < 2 * _STEP:
                raise ValueError(f"the input sets {name} and {next_name} must overlap, or some scores fire no rule")
            if any(left > right for left, right in zip(lower, upper, strict=True)):
                raise ValueError(f"each corner of the input set {name} must be at or below that of {next_name}")
        return self

    @model_validator(mode="after")
    def _rules_are_complete_and_monotone(self) -> Self:
        conditions = self._conditions()
        for condition, stage in self.rules.items():
            if condition not in conditions:
                raise ValueError(f"the rule {condition!r} must name three of {', '.join(self.inputs)}")
            if stage not in STAGES:
                raise ValueError(f"the rule {condition!r} gives {stage!r}, which is none of {', '.join(STAGES)}")
        if missing := [condition for condition in conditions if condition not in self.rules]:
            raise ValueError(f"there is no rule for {missing[0]!r}")
        names = np.reshape(conditions, self._table.shape)
        for axis in range(3):
            for position in np.argwhere(np.diff(self._table, axis=axis) < 0):
                better = names[tuple(position + np.eye(3, dtype=int)[axis])]
                raise ValueError(f"the rule '{better}' gives a worse stage than '{names[tuple(position)]}'")
        return self

    def infer(self, scores: Floats) -> tuple[Floats, Ints]:
        """Return two arrays, with a value for each row of `scores`: the centroid, and an index into `STAGES`.

        A row has the mean scores with 2, 3 and 5 circles. Scores and centroids run from 0 to 10. The centroid can fall
        as a score rises, so the stage is that of the rule for each score's strongest set.
        """
        centroids, stages = np.empty(len(scores)), np.empty(len(scores), np.int64)
        _infer(scores, self._table, *self._curves, centroids, stages)
        return centroids, stages

    def _conditions(self) -> list[str]:
        return [" ".join(sets) for sets in product(self.inputs, repeat=3)]

    @cached_property
    def _table(self) -> Ints:
        """Return each rule's stage, indexed by its three input sets."""
        stages = [STAGES.index(self.rules[condition]) for condition in self._conditions()]
        return np.array(stages, np.int64).reshape((len(self.inputs),) * 3)

    @cached_property
    def _curves(self) -> tuple[Floats, Floats]:
        """Return the sampled membership functions of the input sets, and those of the stages."""
        from skfuzzy import trapmf  # slow to import, and only taps need it

        return (
            np.array([trapmf(_UNIVERSE, corners) for corners in self.inputs.values()]),
            np.array([trapmf(_UNIVERSE, self.stages[stage]) for stage in STAGES]),
        )


@kernel
def _infer(scores: Floats, table: Ints, inputs: Floats, outputs: Floats, centroids: Floats, stages: Ints) -> None:
    sets = len(inputs)
    degrees, strengths, shape = np.empty((3, sets)), np.empty(len(outputs)), np.empty(outputs.shape[1])
    for row in range(len(scores)):
        stages[row] = table[
            _fuzzify(scores[row, 0], inputs, degrees[0]),
            _fuzzify(scores[row, 1], inputs, degrees[1]),
            _fuzzify(scores[row, 2], inputs, degrees[2]),
        ]
        strengths.fill(0.0)
        for first in range(sets):
            for second in range(sets):
                for third in range(sets):
                    strength = min(degrees[0, first], min(degrees[1, second], degrees[2, third]))
                    stage = table[first, second, third]
                    strengths[stage] = max(strengths[stage], strength)
        centroids[row] = _centroid(strengths, outputs, shape)


@kernel
def _fuzzify(score: float, curves: Floats, degrees: Floats) -> int:
    """Fill in each set's degree of membership, and return the strongest set. A tie goes to the lower one."""
    position = min(score, TOP_SCORE) / _STEP if score > 0 else 0.0
    left = min(int(position), curves.shape[1] - 2)
    strongest = 0
    for index in range(len(curves)):
        degrees[index] = curves[index, left] + (position - left) * (curves[index, left + 1] - curves[index, left])
        if degrees[index] > degrees[strongest] + 1e-12:  # rounding must not break a tie
            strongest = index
    return strongest


@kernel
def _centroid(strengths: Floats, curves: Floats, shape: Floats) -> float:
    """Return the centroid of the stages' sets, each clipped at its strength. `shape` is scratch space."""
    shape.fill(0.0)
    for stage in range(len(curves)):
        strength = strengths[stage]
        if strength > 0:
            for point in range(len(shape)):
                shape[point] = max(shape[point], min(strength, curves[stage, point]))
    area = moment = 0.0
    for point in range(len(shape)):
        area += shape[point]
        moment += shape[point] * point
    return _STEP * moment / area
