"""Several workers on NATS JetStream and PostgreSQL. Each partition of the subjects is one live engine."""
