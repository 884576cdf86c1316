"""Remake the shipped tap network from the 30 taps that the paper prints, and judge it on each tap left out.

python benchmarks/tap_network.py DATA/huntington src/physiostream/estimators/models/tap_network.json

docs/methods/data.md says where to get the data.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.train_common import deliver
from physiostream.estimators.motor.tap_fit import figures, fit, held_out
from physiostream.estimators.motor.tapping import TapScorer

CREDIT = "A reconstruction from the 30 taps in Tables 6 and 8 of Lauraitis et al. 2018, doi 10.1155/2018/4581272"


def main(data: Path, output: Path) -> None:
    """Read table6_predictions.csv (rt, delta, TFC) and table8a_sessions.csv (rt, delta, ann_output)."""
    rated = pd.read_csv(data / "table6_predictions.csv").rename(columns={"TFC": "label"})
    scored = pd.read_csv(data / "table8a_sessions.csv").rename(columns={"ann_output": "label"})
    rows = pd.concat([rated, scored])
    taps, labels = rows[["rt", "delta"]].to_numpy(), rows["label"].to_numpy()
    scorer = TapScorer(fitted_on=CREDIT, network=fit(taps, labels))
    results = held_out(taps, labels, [(test, None) for test in np.eye(len(taps), dtype=bool)])
    results.append(figures("network, on its own taps", scorer.score(taps), labels))
    deliver(scorer.model_dump(), output, results, Format.table)


if __name__ == "__main__":
    typer.run(main)
