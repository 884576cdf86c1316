"""Replay PhysioNet's gaitndd strides, and compare each person's last `gait_variability` with their group and TFC.

python benchmarks/gait_groups.py DATA/huntington

docs/methods/data.md says where to get the data.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer
from scipy.stats import bootstrap, mannwhitneyu, spearmanr

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show

START = 1_767_258_000


def replayed(strides: pd.DataFrame) -> pd.Series:
    samples = {"subject": strides.subject, "time": START + strides.t_s, "value": strides.stride_l_s}
    with TemporaryDirectory() as folder:
        path = Path(folder, "strides.jsonl")
        pd.DataFrame(samples).assign(signal="stride", unit="s").to_json(path, orient="records", lines=True)
        command = [sys.executable, "-m", "physiostream", "replay", path, "--format", "jsonl"]
        lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    events = pd.DataFrame(map(json.loads, lines))
    return events[(events.name == "gait_variability") & (events.quality == "ok")].groupby("subject").value.last()


def auc(ill: np.ndarray, others: np.ndarray, axis: int = -1) -> np.ndarray:
    return mannwhitneyu(ill, others, axis=axis, method="asymptotic").statistic / (ill.shape[axis] * others.shape[axis])


def judge(name: str, values: pd.Series, people: pd.DataFrame) -> dict:
    groups = {group: values[members.index].to_numpy() for group, members in people.groupby("group")}
    result = {"measure": name}
    for other in ("control", "PD"):
        pair = (groups["HD"], groups[other])
        low, high = bootstrap(pair, auc, method="percentile", rng=np.random.default_rng(1)).confidence_interval
        result[f"auc_against_{other}"] = f"{auc(*pair):.3f} ({low:.2f} to {high:.2f})"
    return result | {"spearman_with_tfc": f"{spearmanr(groups['HD'], people.tfc[people.group == 'HD']).statistic:.2f}"}


def main(data: Path) -> None:
    """Read gait_strides.csv (subject, t_s, stride_l_s) and gait_subjects.csv (subject, group, tfc)."""
    strides, people = pd.read_csv(data / "gait_strides.csv"), pd.read_csv(data / "gait_subjects.csv", index_col=0)
    walks = strides.groupby("subject").stride_l_s
    measures = {"gait_variability": replayed(strides), "SD over mean of the walk": walks.std() / walks.mean()}
    show([judge(name, values, people) for name, values in measures.items()], Format.table)


if __name__ == "__main__":
    typer.run(main)
