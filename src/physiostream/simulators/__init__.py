"""This package simulates people whose hidden truth is known, for tests, benchmarks and the demo.

`leptin`, `metabolism`, `motor` and `nutrition` each simulate one kind of person. Each has a function `feed(rng, index,
start, days)`, which returns that person's records in time order. `index` numbers the people of a kind, and decides who
is ill. `start` and the records' times are Unix milliseconds.

`faults` adds what real devices do wrong, and `cohort` merges many people into one feed of payloads. All randomness
comes from the generator that is passed in, so the same seed makes the same feed.
"""
