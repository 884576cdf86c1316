"""This package decides the alerts, in three layers.

**What is true.** `rules.py` is a rule as the config writes it, and `rulebook.py` holds every subject's rules. A
`RuleEvaluator` runs one rule over rows of readings, or over a signal's own values from a `SignalTrack`. Its state says
whether an episode is going on, since when and how severely. That depends only on the samples, so a late sample rebuilds
it like any other state. `silence.py` and `refusals.py` say what is true of sensors that send nothing usable.

**What people were sent.** The `AlertManager` holds the open alerts, with their acknowledgements and snoozes, and moves
them along the table in `lifecycle.py`. That state is never rewound. `timers.py` sends an open alert again.

**The difference.** After every step, rebuild and start, the `Reconciler` compares the two and has the difference sent.
It does not ask whether a transition is news, since the answer would depend on how the samples were batched. In doubt,
it sends: a missed urgent low is worse than a repeated one. What it does not send goes to `history.py`.
"""
