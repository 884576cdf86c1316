"""Offline analysis of leptin or cortisol: smoothed states, window means, paired tests and a report."""

from physiostream.adapters.offline.analysis.cohort import Analysis, analyze_samples
from physiostream.adapters.offline.analysis.person import Plan, analyze_person
from physiostream.adapters.offline.analysis.windows import Schedule

__all__ = ["Analysis", "Plan", "Schedule", "analyze_person", "analyze_samples"]
