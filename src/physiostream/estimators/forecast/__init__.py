"""This package forecasts glucose and hormones up to three hours ahead, with 90% intervals.

The forecaster is a NARX network, which is nonlinear and autoregressive, with exogenous inputs: it sees the signal's
own past, meals, and other signals. The network is fitted once on a population. Each person's state then learns a
correction to it, and the width of the interval, from every forecast that falls due.

- `narx` has the estimator, `Narx`, and the classes of its model file. Start there.
- `kernels` has the compiled steps, the equations, and the list of the network's inputs.
- `fit` fits the population's network.
- `augmentation` makes varied copies of each person to fit on, and `synthetic` invents meal responses for those copies.
- `evaluation` scores a fit on held-out people, against simpler forecasts.
"""
