"""Measure meal responses on real recordings, and how well each person's learned line predicts their next meal.

python benchmarks/meal_responses.py DATA

DATA holds glucose/hall_standard_meals.csv, glucose/bigideas_cgm.csv and glucose/bigideas_food.csv.
docs/methods/data.md says where to get the data.
"""

import json
import sys
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
from public_samples import cgm_records

from physiostream.estimators.meals.load_response import LoadResponse
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import END
from physiostream.monitor.track import Block, Models, sample_order
from physiostream.monitor.tracks.meals import MEAL_RESPONSE, Settings, build

(TRACK,) = build(Settings(), Models())


def responses(records):
    """Return the meal responses, including provisional ones for meals that are still open when a recording ends."""
    events, subject_of = [], attrgetter("subject")
    for subject, samples in groupby(sorted(map(parse_sample, records), key=subject_of), subject_of):
        state = TRACK.start()
        final = TRACK.update(state, Block.of(sorted(samples, key=sample_order), TRACK.signals))
        for rows in filter(None, (final, TRACK.provisional(state, END))):
            events += MEAL_RESPONSE.events(subject, rows[1])
    return pd.DataFrame(events)


def hall_records(data):
    """Yield Hall's samples. A recording starts 30 min before its meal. Of two values at one time, the first is kept."""
    table = pd.read_csv(data / "glucose/hall_standard_meals.csv", parse_dates=["time"])
    for (subject, _), start in table.groupby(["subject", "meal"]).time.min().items():
        yield {"subject": subject, "signal": "meal", "time": start.timestamp() + 1800}
    for subject, _, time, value in table.drop_duplicates(["subject", "time"]).itertuples(index=False):
        yield {"subject": subject, "signal": "glucose", "time": time.timestamp(), "value": value, "unit": "mg/dL"}


def prior_from(meals):
    """Fit a line through everybody's meals, and the scatter around each person's own level."""
    dose, root = np.sqrt(meals.glycemic_load), np.sqrt(meals.value)
    slope, intercept = np.polyfit(dose, root, 1)
    errors = root - intercept - slope * dose
    return LoadResponse(intercept, slope, noise=(errors - errors.groupby(meals.subject).transform("mean")).var())


def predictions(meals):
    """Each meal is predicted before it is learned, from a prior that was fitted on the other people."""
    for subject, own in meals.groupby("subject"):
        belief = prior = prior_from(meals[meals.subject != subject])
        earlier = []
        for load, area in zip(own.glycemic_load, own.value, strict=True):
            value, low, high = belief.expect(load)
            yield {
                "MAE, the person's median so far": abs(area - np.median(earlier or [value])),
                "MAE, everybody's line": abs(area - prior.expect(load)[0]),
                "MAE, the learned line": abs(area - value),
                "within the 90% interval, %": 100 * (low <= area <= high),
            }
            belief = belief.learn(load, area)
            earlier.append(area)


if __name__ == "__main__":
    data = Path(sys.argv[1])
    print("Standard meals:", responses(hall_records(data)).quality.value_counts().to_dict())
    logged = responses(json.loads(json.dumps(list(cgm_records(data)))))  # as plain floats
    print("Logged meals:", logged.quality.value_counts().to_dict())
    clean = logged[logged.quality == "ok"]
    print(f"{clean.subject.nunique()} people, median area {clean.value.median():.0f}; {prior_from(clean)}")
    print(pd.DataFrame(predictions(clean)).mean().round(1).to_string())
