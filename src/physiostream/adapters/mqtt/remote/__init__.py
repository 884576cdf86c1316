"""This package connects the engine to a broker that runs elsewhere, such as Mosquitto.

`transport` keeps a persistent session with the broker, and reconnects whenever it must. Each attempt makes a new
`connection`, which owns the socket and tracks what is unconfirmed. `paho_codec` turns that socket's bytes into packets
and back. `session` notices when the broker has lost the session.
"""
