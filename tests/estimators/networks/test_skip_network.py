import numpy as np
import pytest

from physiostream.estimators.networks.network import Network
from physiostream.estimators.networks.skip_network import Schedule, SkipNetwork

ROWS = np.random.default_rng(0).normal([5, -2, 7], [2, 0.5, 0], (600, 3))
WANTED = np.abs(ROWS[:, :1] - 5) + 3 * ROWS[:, 1:2]


@pytest.fixture(scope="module")
def network():
    schedule = Schedule((8, 4), 1500, 1e-5, 1e-5)
    return SkipNetwork.fit(["a", "b", "c"], ROWS, 1, lambda outputs, batch: outputs - WANTED[batch], schedule)


def test_it_learns_a_bend_that_a_line_cannot(network):
    assert np.std(network.predict(ROWS) - WANTED) < 0.1 < np.std(np.abs(ROWS[:, 0] - 5))


def test_an_input_that_never_varied_has_no_effect(network):
    assert network.predict([[4, -2, 7]]) == network.predict([[4, -2, 700]])


def test_the_matrices_take_raw_inputs(network):
    def layer(signal, matrix):
        return signal @ matrix[:-1] + matrix[-1]

    direct, first, second, third = network.matrices()
    by_hand = layer(ROWS, direct) + layer(layer(layer(ROWS, first).clip(0), second).clip(0), third)
    assert by_hand == pytest.approx(network.predict(ROWS))
    layers = Network(**network.model_dump(exclude={"direct"})).predict(ROWS)
    assert by_hand == pytest.approx(layers + (ROWS - network.mean) / network.scale @ network.direct)


def test_rescaling(network):
    assert network.rescaled(20, 50).predict(ROWS) == pytest.approx(20 * network.predict(ROWS) + 50, abs=1e-3)


def test_another_shape_is_named(network):
    with pytest.raises(ValueError, match="inputs must be a, b"):
        network.require(["a", "b"], [8, 4], 1)
    with pytest.raises(ValueError, match="layers must be 8 relu, 1 linear"):
        network.require(["a", "b", "c"], [8], 1)
