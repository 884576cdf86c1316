"""This package decides the alerts, in two layers.

The first layer says what is true. `rules.py` is a rule as the config writes it, and `rulebook.py` holds every subject's
rules. A `RuleEvaluator` runs one rule over rows of readings, or over a signal's own values from a `SignalTrack`, and
returns `transitions.py`'s rows. Its state depends only on the samples, so a late sample rebuilds it like any other.
`silence.py` does the same for streams that stop.

The second layer says what people were sent. `notification.py` picks the transitions that are live and not history. The
`AlertManager` holds the open alerts, with their acknowledgements, snoozes and timers, and moves them along the table in
`lifecycle.py`. That state is never rewound.
"""
