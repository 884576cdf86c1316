import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from physiostream.adapters.files import in_time_order
from physiostream.monitor.samples.details.meal import Composition, Food, Meal
from physiostream.monitor.samples.sample import Sample

MEAL = Meal(foods=(Food(50.0, Composition(48.0), 70.0),))


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(1, 12), st.booleans())
def test_it_is_a_stable_sort_however_much_is_spilled(times, run_length, in_order):
    samples = [
        Sample("p", "meal", time, 0.0, str(n), details=MEAL) if n % 3 else Sample("p", "cck", time, n / 7, "", "below")
        for n, time in enumerate(sorted(times) if in_order else times)
    ]
    assert list(in_time_order(samples, run_length)) == sorted(samples, key=lambda sample: sample.time)


def test_memory_follows_the_run_and_not_the_input():
    def peak(run_length):
        tracemalloc.start()
        samples = (Sample("p", "cck", -n, 1.0) for n in range(60_000))
        assert sum(1 for _ in in_time_order(samples, run_length)) == 60_000
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(10_000) < peak(100_000) / 3
