"""This package drives the engine from live input: it commits, then acknowledges, then publishes.

A transport (`transport` has the interface; the `mqtt` and `cluster` packages implement it) collects messages in an
`inbox`, and hands them to the `service` in batches. The service has the `processor` run the engine on a batch and
commit the result in one transaction. Only then does it acknowledge the messages, and have the `publisher` send the
events. `Service._commit_ack_publish` is where that happens, and it explains the order. Alerts leave through the
`outbox_publisher`, which sends each until the broker confirms it.

Only the engine changes subjects' data, so commands and the dashboard ask it to. `requests` defines what they can ask,
and `rpc` carries their requests to it. `acknowledgements` makes such requests of subscribers' messages.

If the store fails, the service pauses its input and retries. If the engine's own code fails on a message,
`dead_letters` keeps that message for the next start, and the other messages go on.
"""
