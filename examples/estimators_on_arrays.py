"""The estimators on plain arrays, with no engine, broker or file. The data is made up."""

import numpy as np

from physiostream.estimators import LEPTIN, ForecastModel, Narx, PulsatileEstimator, deconvolve, shipped_model

# Leptin every ten minutes for two days, with a pulse every three hours.
minutes, onsets = np.arange(0.0, 2880, 10), np.arange(95, 2800, 180)
since = (minutes[:, None] - onsets).clip(0)
leptin = 20 + 12 * (np.exp(-since / 58) - np.exp(-since / 6)).sum(axis=1)
leptin += np.random.default_rng(0).normal(0, 0.2, len(minutes))

# Live: one state for each person, advanced by blocks of any size.
estimator = PulsatileEstimator(LEPTIN)
state = estimator.start()
for day in np.split(np.arange(len(minutes)), 2):
    rows, pulses = estimator.update(state, minutes[day], leptin[day])
    print(f"live: {len(pulses)} pulses in a day, and an HSI of {rows[-1, 2]:.2f} at its end")

# Offline, with hindsight.
print(f"offline: {len(deconvolve(LEPTIN, minutes, leptin).onsets)} pulses of {len(onsets)}")

# A glucose forecast, 30 minutes ahead. Times are in milliseconds, and channel 0 is the signal itself.
glucose = np.array([100.0, 100, 102, 107, 114, 122])
narx = Narx(ForecastModel.model_validate(shipped_model("forecast")).signals["glucose"], horizons=[30])
rows = narx.update(narx.start(), np.linspace(0, 1_500_000, 6), np.zeros(6, np.int64), glucose)
print("glucose in 30 minutes: {:.0f} mg/dL (90% interval {:.0f} to {:.0f})".format(*rows[-1, 3:6]))
