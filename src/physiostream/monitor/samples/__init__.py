"""This package says what a valid sample is.

- `signals.py` lists the signals, each with its unit, range and freshness limit. A new signal is added there.
- `sample.py` checks one JSON object against its signal. It refuses a wrong time, unit or value.
- `units.py` holds the spellings of units, and their factors.
- `details` holds the fields of the signals that are more than one number.
"""
