"""This package runs the engine as several workers, on NATS JetStream and PostgreSQL.

Subjects are hashed into a fixed number of partitions. NATS queues each partition's messages (`streams`), and PostgreSQL
leases each partition to one worker at a time (`store.postgres.leases`). A `worker` takes an even share of the
partitions, and runs an ordinary live service for each. If it dies, the others take its leases and read on from the
oldest message that was not acknowledged.

Two parts differ from those of a single engine. `processor` handles what concerns the whole cohort. `transport` reads
through a JetStream `consumer`, and writes through an MQTT `publisher`. Besides those, `status_topic` reports on the
cluster as a whole, and `retry` has helpers for waiting out a failover.
"""
