import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

from physiostream.estimators.networks.network import Network

ROWS = np.random.default_rng(0).normal(3, 2, (50, 4))


def fitted(hidden):
    scaled = (ROWS - 3) / 2
    oracle = MLPRegressor(hidden_layer_sizes=(6, 5), activation=hidden, random_state=0).partial_fit(scaled, ROWS[:, :2])
    return Network.of("abcd", [3] * 4, [2] * 4, oracle.coefs_, oracle.intercepts_, hidden), oracle.predict(scaled)


@pytest.mark.parametrize("hidden", ["tanh", "relu"])
def test_matches_scikit_learn_whatever_the_batch(hidden):
    network, expected = fitted(hidden)
    together = Network.model_validate(network.model_dump()).predict(ROWS)
    assert together == pytest.approx(expected)
    assert np.array_equal(together, np.vstack([network.predict(row) for row in ROWS]))
    assert np.isnan(network.predict([1, np.nan, 1, 1])).all()
    assert network.predict([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mean": [0]}, "each of the 4 inputs"),
        ({"scale": [1, 1, 0, 1]}, "greater than 0"),
        ({"mean": [0, 0, 0, np.nan]}, "finite"),
        ({"layers": [{"weights": [[1]], "biases": [0], "activation": "tanh"}]}, "layer 1 needs 4 rows"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Network.model_validate(fitted("tanh")[0].model_dump() | change)
