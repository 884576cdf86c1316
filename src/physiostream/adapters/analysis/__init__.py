"""Offline analysis of leptin or cortisol: smoothed states, window means, paired tests and a report."""

from physiostream.adapters.analysis.cohort import Analysis, analyze_samples
from physiostream.adapters.analysis.person import Plan, analyze_person
from physiostream.adapters.analysis.windows import Schedule

__all__ = ["Analysis", "Plan", "Schedule", "analyze_person", "analyze_samples"]
