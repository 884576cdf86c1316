"""The store keeps samples, readings, alerts and the engine's notes in SQL.

`schema` declares the tables, and the small `Database` interface that `sqlite` and `postgres` implement. `location`
opens whichever of them `--data` names. On top of a database, a `reader.Reader` reads, and any number of those may work
at once. A `store.Store` also writes. It belongs to one engine, and nothing that it writes is durable until that engine
commits.

The other modules each look after one kind of data:

- Samples and readings lie in `chunks` of many rows. `appender` writes those, and `packing` encodes the readings.
- `alerts` holds the history of alerts, and `outbox` holds the messages that have yet to be delivered.
- `broker_queues` holds the embedded broker's persistent sessions, and their part of the outbox.
- `request_table` holds what other processes ask of the engine.
- `health`, `delivery_status`, `dead_letters` and `import_copies` declare kinds of note: small values under a key.

Two modules turn the store into records for commands: `listings` shows subjects, the roster and alerts, and `exports`
streams the data in bulk.
"""
