"""This package spreads a replay or an analysis over Dask workers, by subject.

Commands call `dispatch`, which runs the work in this process unless workers are asked for. `pool` starts or joins the
workers. `replay` keeps one engine on each, and merges their events into the order that a single engine would produce.
Either way, a replay yields one `batch_result` for each batch of samples.
"""
