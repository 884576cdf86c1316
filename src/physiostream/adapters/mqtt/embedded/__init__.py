"""This package is an MQTT 3.1.1 broker that runs inside the engine's process.

`broker` is the engine's transport, and its `server` accepts as many clients as the open files allow. Each client gets a
`connection`, which parses its packets and asks `access` what it may do. A message on an input topic goes straight to
the engine, and its PUBACK is held back until the commit. `routing` passes every message on to each subscriber's
`session`, and keeps the retained messages in memory.

Alerts take another way. `durable` keeps them in the store, with the persistent sessions, until they are confirmed.
"""
