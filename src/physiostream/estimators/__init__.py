"""This package holds the mathematics, on numbers and arrays. It knows no subject, topic or message.

A live estimator is one object that holds a model and serves everyone. `start()` returns a new person's state, and
`update(state, ...)` advances that state over a block of samples and returns rows of results. The inner steps are
compiled kernels. Live use, replay and fitting all call the same ones, so the size of a block never changes a result.

- `pulsatile` finds the pulses of leptin and cortisol, and the hunger-satiety index (HSI).
- `forecast` forecasts glucose and hormones, and `river_forecaster` offers that through river's interface.
- `appetite` estimates appetite scores, and imputes missing gut hormones.
- `meals` estimates a food's glycemic index and a person's response to meals.
- `motor` scores tapping tests and gait, and detects their decline.
- `nutrition` screens for malnutrition.
- `networks` has the small neural networks that several of these use, and `models` has their shipped weights.
- `kernel` has the array types and the compiler's settings, and `cross_validation` scores a fit on held-out people.

`__init__.pyi` lists the public names.
"""

import lazy_loader

# The names are in __init__.pyi. Each loads at its first use, so that the command line starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
