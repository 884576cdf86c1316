"""Write an analysis as one self-contained HTML page, and its tables as CSV."""

from base64 import b64encode
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from physiostream.adapters.csv_text import FORMULA_STARTS
from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.analysis.cohort import Analysis
from physiostream.adapters.offline.analysis.figures import COLOURS, box_figure, person_figures


def write_report(analysis: Analysis, folder: Path) -> Path:
    """Write the report and its tables into `folder`, and return the report's path. No other file is replaced."""
    report = folder / "report.html"
    tables = {folder / f"{name}.csv": one for name, one in vars(analysis).items() if isinstance(one, pd.DataFrame)}
    taken = [path for path in (report, *tables) if path.exists()]
    if 0 < len(taken) <= len(tables):  # only a whole earlier report is replaced
        raise UserError(f"{taken[0]} exists and is no part of a report; choose another folder")
    folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds health data
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["png"] = lambda image: f"data:image/png;base64,{b64encode(image).decode()}"
    page = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        analysis=analysis,
        colours=COLOURS,
        boxes={name: box_figure(own) for name, own in analysis.windows.groupby("estimator", sort=False)},
        figures=zip(analysis.people, person_figures(analysis.people, analysis.plan), strict=True),
    )
    report.write_text(page, "utf-8")
    for path, table in tables.items():
        _write_table(table, path)
    return report


def _write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table as CSV, escaping names that a spreadsheet would run as formulas."""
    table = table.copy()
    for name in {"visit", "within", "first", "second"} & set(table):  # where a user's own names go
        table[name] = [f"'{text}" if text.startswith(FORMULA_STARTS) else text for text in table[name]]
    if "time" in table:
        table["time"] = table["time"].dt.tz_localize(None).to_numpy().astype("datetime64[s]").astype(str) + "Z"
    for name in table.select_dtypes(float).columns:  # `float_format` takes three times as long
        table[name] = np.array(["" if cell != cell else f"{cell:.6g}" for cell in table[name].tolist()], object)
    table.to_csv(path, index=False, lineterminator="\n")
