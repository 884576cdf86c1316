"""Turn the public CGM recordings and meal trials into sample files, which `train` and `replay` read.

python benchmarks/public_samples.py DATA OUT

DATA holds glucose/{bigideas_cgm,bigideas_food,hall_standard_meals}.csv and gut-hormones/trials.csv.
docs/methods/data.md says where to get the data.
"""

import json
import sys
from pathlib import Path

import pandas as pd

MEASURES = {
    "glp1_pmol_l": ("glp1", "pmol/L"),
    "cck_pmol_l": ("cck", "pmol/L"),
    "pyy_pg_ml": ("pyy", "pg/mL"),
    "ghrelin_pg_ml": ("ghrelin", "pg/mL"),
    "insulin_miu_l": ("insulin", "m[IU]/L"),
    "hunger_cm": ("hunger", "cm"),
    "fullness_cm": ("fullness", "cm"),
    "satiety_cm": ("satiety", "cm"),
    "pfc_cm": ("desire_to_eat", "cm"),
}
FIRST_VISIT = pd.Timestamp("2024-01-01T09:00Z").timestamp()
ASSUMED_GI = 55  # the food logs give none


def read_cgm(path):
    """Local times are taken as UTC."""
    cgm = pd.read_csv(path, usecols=["subject", "time", "glucose_mg_dl"], parse_dates=["time"], na_values="Low")
    return cgm.dropna().drop_duplicates(["subject", "time"])


def glucose_records(cgm):
    for subject, time, value in cgm.itertuples(index=False):
        yield {"subject": subject, "signal": "glucose", "time": time.timestamp(), "value": value, "unit": "mg/dL"}


def cgm_records(data):
    """Foods logged at one time make one meal."""
    cgm = read_cgm(data / "glucose/bigideas_cgm.csv")
    yield from glucose_records(cgm)
    worn = cgm.groupby("subject").time.agg(["min", "max"])
    log = pd.read_csv(data / "glucose/bigideas_food.csv", parse_dates=["time"])
    for (subject, time), meal in log.groupby(["subject", "time"]).sum(numeric_only=True).iterrows():
        if worn.loc[subject, "min"] <= time <= worn.loc[subject, "max"]:
            food = {"grams": max(meal.total_carb - meal.dietary_fiber, 0), "per_100g": {"carb_g": 100}}
            details = {"energy_kcal": meal.calorie, "foods": [food | {"gi": ASSUMED_GI}]}
            yield {"subject": subject, "signal": "meal", "time": time.timestamp(), **details}


def trials(data):
    """The trials have no dates, so visits are set a week apart. `start` is the time of the meal or infusion."""
    table = pd.read_csv(data / "gut-hormones/trials.csv")
    start = FIRST_VISIT + table.order * 7 * 86_400
    person = table.study + "-" + table.subject.astype(str)
    return table.assign(person=person, start=start, time=start + 60 * table.t_min).sort_values(["person", "time"])


def trial_records(data):
    """Each report follows its blood draw by half a minute. The infusions count as meals without energy."""
    for (person, start), visit in trials(data).groupby(["person", "start"]):
        energy = visit.test_meal_kcal.fillna(0).iloc[0]
        yield {"subject": person, "signal": "meal", "time": start, "energy_kcal": energy}
        for column, (signal, unit) in MEASURES.items():
            for time, value in visit[["time", column]].dropna().itertuples(index=False):
                late = 30 * (unit == "cm")
                yield {"subject": person, "signal": signal, "time": time + late, "value": value, "unit": unit}


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    hall = glucose_records(read_cgm(data / "glucose/hall_standard_meals.csv"))
    for name, records in (("cgm", cgm_records(data)), ("hall", hall), ("trials", trial_records(data))):
        (out / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
