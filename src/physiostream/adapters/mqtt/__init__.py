"""This package connects the engine, and the commands that talk to it, to MQTT.

The engine uses one of two transports, which both implement `live.transport.Transport`. `embedded` is a broker inside
the engine's process, and is the default. `remote` connects to a broker that runs elsewhere. With either, a message is
acknowledged only after it is committed.

Everything else is an ordinary client, made by `client`. With one, `simulated_feed` publishes simulated samples and
`subscriber` receives the engine's events.
"""
