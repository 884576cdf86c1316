"""This package keeps what the engine knows of each subject.

The sample log is the truth, and all else here is a cache of it. `log.py` is its interface, which a SQL store implements
when live and `memory_log.py` does in a replay. `notes.py` adds small typed documents to it.

A `TrackRunner` runs one track for one subject over `SampleColumns`, and saves a checkpoint now and then. The
`SubjectCache` holds the runners of recent subjects, and restores the others from their checkpoints. A sample from
before a runner's position is late: `rebuilds.py` runs that track again from the checkpoint before it.
"""
