"""This module defines the estimators' array types, and compiles their numerical steps.

`Floats` and `Ints` are arrays of 64-bit numbers, and a `State` is an array of one record:

>>> minutes: Floats = np.array([0.0, 5.0, 10.0])
>>> channels: Ints = np.zeros(len(minutes), np.int64)
>>> state: State = np.zeros(1, [("count", "i8"), ("total", "f8")])
>>> len(state.tobytes())
16
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
State = NDArray[Any]
"""A state is one structured record, `np.zeros(1, dtype)`. Its size is fixed, and its bytes are its checkpoint."""

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` and cache it on disk.

    There is no `fastmath`, so results repeat to the bit. Kernels that call each other must share a file,
    because numba's cache misses edits to a callee in another one.
    """
    import numba  # not at the top: the client needs the types above, and no compiler

    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
