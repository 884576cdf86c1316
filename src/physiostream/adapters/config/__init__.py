"""This package reads and checks the config file.

`load` reads the TOML into one `Config`: the engine's own `monitor.settings.Settings`, plus the tables that only the
adapters need. `mqtt`, `http`, `subscriptions` and `cluster` declare those tables. They live here, apart from the code
that uses them, so that loading a config imports no server or client library.

Secrets may come from the environment. They are read when they are needed, and error messages leave them out.
"""
