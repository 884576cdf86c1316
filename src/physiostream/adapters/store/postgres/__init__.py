"""This package keeps a store in PostgreSQL, where a cluster's workers share it.

`database` implements the `Database` interface, so the rest of the store works as it does on SQLite. `partitions`
divides the subjects among a fixed number of partitions. `leases` gives each partition to one database session at a
time, which sees only that partition's rows. `partition_store` is the `Store` that an engine uses through its lease.
`move` copies an existing store into a new database.
"""
