"""The core turns samples into readings and alerts. It uses no socket, file or clock.

A message goes through these packages in turn, and `engine.py` drives them:

- `ingest` decodes the message, and decides whether each sample may enter the log.
- `samples` says what a valid sample is, and lists the signals.
- `state` keeps the log and each subject's running tracks, and rebuilds them when a sample comes late.
- `tracks` turn a subject's samples into readings, each with an estimator.
- `alerts` applies the rules to samples and readings, and decides what subscribers are sent.

The modules beside them hold what all of these share. `track.py` and `readings.py` are all that a plug-in needs.
`track_set.py` and `checked_track.py` keep a plug-in's faults from stopping the engine.
"""

import lazy_loader

# The names are in __init__.pyi. Each loads at its first use, so that the command line starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
