import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from physiostream.adapters.store.packing import pack_rows, unpack_rows
from physiostream.monitor.readings import TIME, ReadingKind, number

KIND = ReadingKind("pace", {"value": number(), "onset": TIME})
TIMES = st.floats(0, 2.5e14)


def test_the_bytes_are_as_the_manual_says():
    assert pack_rows(np.array([[100, 0, -0.0002, np.nan]]), KIND) == bytes([0b1100_1001, 1, 1, 4, 0])


@given(st.lists(st.tuples(TIMES, st.integers(0, 1), st.floats(-1e10, 1e10) | st.just(np.nan), TIMES), min_size=1))
def test_stored_rows_give_the_events_that_were_published(rows):
    rows = np.array(rows, float)
    joined = pack_rows(rows[:1], KIND) + pack_rows(rows[1:], KIND)
    assert KIND.events("p01", unpack_rows(joined, KIND)) == KIND.events("p01", rows)
