"""Pack rows of readings into bytes, at the precision in which they are published. That halves them, or better.

Each cell is a varint, seven bits a byte with the lowest first: 0 for null, else 1 plus its zigzagged count of steps.
Packed rows can be joined as they are.
"""

import numpy as np
from numpy.typing import NDArray

from physiostream.estimators.kernel import Floats, kernel
from physiostream.monitor.readings import ReadingKind

_MOST_STEPS = 2.0**61
"""A count this large would not fit in nine bytes, so it is stored as null, as NaN and infinity are."""


def pack_rows(rows: Floats, kind: ReadingKind) -> bytes:
    """Return the rows as bytes, with each column rounded to its precision in `kind`."""
    return _varints(rows, kind.steps).tobytes()


def unpack_rows(data: bytes, kind: ReadingKind) -> Floats:
    """Return the rows that `pack_rows` encoded. Null cells become NaN."""
    return _cells(np.frombuffer(data, np.uint8), kind.steps).reshape(-1, kind.width)


@kernel
def _varints(rows: Floats, steps: Floats) -> NDArray[np.uint8]:
    packed, size = np.empty(9 * rows.size, np.uint8), 0
    for row in range(len(rows)):
        for column in range(len(steps)):
            count, code = np.rint(rows[row, column] * steps[column]), 0
            if abs(count) < _MOST_STEPS:
                code = 2 * int(count) + 1 if count >= 0 else -2 * int(count)
            while code >= 128:
                packed[size] = code & 127 | 128
                code, size = code >> 7, size + 1
            packed[size] = code
            size += 1
    return packed[:size]


@kernel
def _cells(packed: NDArray[np.uint8], steps: Floats) -> Floats:
    cells, size, code, shift = np.empty(len(packed)), 0, 0, 0
    for byte in packed:
        code, shift = code | (int(byte) & 127) << shift, shift + 7
        if byte < 128:
            count = code >> 1 if code & 1 else -(code >> 1)
            cells[size] = count / steps[size % len(steps)] if code else np.nan
            size, code, shift = size + 1, 0, 0
    return cells[:size]
