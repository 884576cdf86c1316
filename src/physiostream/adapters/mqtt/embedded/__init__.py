"""This package is an MQTT 3.1.1 broker that runs inside the engine's process.

`broker` listens for clients, and is the engine's transport. Each client gets a `connection`, which parses its packets
and asks `access` what it may do. A message on an input topic goes straight to the engine, and its PUBACK is held back
until the commit. `routing` passes every message on to the subscribers, and keeps their sessions and the retained
messages in memory.
"""
