"""Analyse recorded leptin or cortisol with hindsight, and write a report.

`sources` reads the samples from files or the store. `person` runs the estimators over one person's visit and shapes
their results into tables, averaging the state over the times of day that `windows` defines. `cohort` joins those tables
and adds paired tests across people. `report` writes them as HTML and CSV, with the images that `figures` draws. The
mathematics is in `estimators.pulsatile`.
"""

from physiostream.adapters.offline.analysis.cohort import Analysis, analyze_samples
from physiostream.adapters.offline.analysis.person import Plan, analyze_person
from physiostream.adapters.offline.analysis.windows import Schedule

__all__ = ["Analysis", "Plan", "Schedule", "analyze_person", "analyze_samples"]
