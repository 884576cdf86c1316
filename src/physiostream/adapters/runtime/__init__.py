"""This package assembles the other adapters into an engine that a command can run or reach.

`runner` starts a whole live engine, as `physiostream run` does. `engine_access` lets a short command change a store,
whether or not its engine is running. `shutdown` turns Ctrl-C and SIGTERM into an orderly stop.
"""
