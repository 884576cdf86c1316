"""This module splits people into folds and measures errors, for scoring a fit on people that it has not seen."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from physiostream.estimators.kernel import Floats

FOLDS = 5
Person = TypeVar("Person")


def folds(people: Sequence[Person]) -> Iterator[tuple[list[Person], list[Person]]]:
    """Yield the people to fit on and those held out, until each has been held out once.

    >>> list(folds("abc"))
    [(['b', 'c'], ['a']), (['a', 'c'], ['b']), (['a', 'b'], ['c'])]
    """
    for fold in range(min(FOLDS, len(people))):
        yield [person for i, person in enumerate(people) if i % FOLDS != fold], list(people[fold::FOLDS])


def rmse(errors: Floats) -> float:
    """Return the root mean square of the errors, to four significant digits."""
    return float(f"{np.sqrt(np.mean(errors**2)):.4g}")
