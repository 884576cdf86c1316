"""Estimate the pulses of a hormone that is secreted in bursts, such as leptin or cortisol, and the drive behind them.

There are two stages. `pulses` explains each sample as decay, a new pulse or a spike, and reports the denoised level
and the pulses that it found. `drive` filters that evidence into a hidden state, the drive. The index is the probability
that the drive is above its own median of the last day; for leptin, that is the High Satiety Index (HSI).

`live` joins the two stages into an estimator that never looks ahead. `offline` runs the same kernels over a whole
recording, with hindsight, and `comparison` averages and tests its results. Times are in minutes throughout.
"""
