"""This package estimates hunger, fullness, satiety and desire to eat from gut hormones, meals and a person's reports.

One network imputes the hormones that a blood draw lacks. A second turns hormones and meals into the population's
scores. A Kalman filter learns from a person's own reports how they differ from that. Running the same model forward
in time gives the minutes until hunger returns.

- `estimator` has the estimator, `Appetite`, and the classes of its two model files. Start there.
- `kernels` has the compiled steps, the equations, and the lists of the networks' inputs.
- `fit` fits both networks.
- `evaluation` scores a fit on held-out people, against simpler estimates.
"""
