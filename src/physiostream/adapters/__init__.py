"""The adapters do all input and output, so that `monitor` and `estimators` need no socket, file or clock.

They form layers, listed here from the top. Each may import those in lower layers, and none in its own or a higher one.
import-linter enforces this with a contract in pyproject.toml.

1. `cli` is the command line.
2. `cluster` runs several workers, `offline` works on recorded data, `client` lets a Python program send samples, and
   `schemas` describes the messages.
3. `runtime` assembles one running engine from the parts below.
4. `web` serves the dashboard and its API, `notify` delivers alerts, `mqtt` talks to brokers, and `files` reads files.
5. `live` drives the engine: it commits each batch, then acknowledges it, then publishes the results.
6. `store` holds the SQL, and `config` reads the config file.
7. `clock`, `csv_text` and `errors` are small helpers that any layer may use.

To follow a sample through a running engine, start at `live/service.py`.
"""
