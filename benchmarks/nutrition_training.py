"""Measure how near `train nutrition` comes to the best possible accuracy, on simulated labels.

python benchmarks/nutrition_training.py

Each model is judged on 20,000 new people, by the true chance that its category is right.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from physiostream.adapters.offline.training.nutrition import train
from physiostream.estimators.nutrition.malnutrition import month_points
from physiostream.estimators.nutrition.pg_sga_network import NutritionModel
from physiostream.simulators.nutrition import assessments


def accuracies(count, seed):
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(assessments(rng, count)[0]).to_csv(path := Path(folder, "site.csv"), index=False)
        model, held_out = train(path, seed)
    rows, chances = assessments(rng, 20_000)
    new = pd.DataFrame(rows)
    measured = new[["albumin_g_l", "hemoglobin_g_l", "plr", "ffmi", "bmi", "age"]]
    inputs = np.column_stack([measured, new.weight_loss_1m_pct.map(month_points)])
    guess = NutritionModel.model_validate(model).probabilities((new.sex == "male").to_numpy(float), inputs).argmax(1)
    printed = pd.DataFrame(held_out).groupby("model").accuracy.mean()
    return {
        "assessments": count,
        "best possible": chances.max(axis=1).mean(),
        "network": chances[np.arange(len(guess)), guess].mean(),
        "network, as printed": printed["network"],
        "weight loss alone, as printed": printed["weight loss alone"],
    }


if __name__ == "__main__":
    runs = pd.DataFrame([accuracies(count, seed) for count in (300, 1000, 7287) for seed in range(3)])
    print((100 * runs.groupby("assessments").mean()).round(1).to_string())
