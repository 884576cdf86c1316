"""This package works on recorded data, rather than on a live feed.

`imports` loads files into a store. `analysis` studies a hormone with hindsight and writes a report, and `training`
refits the models. `dataframes` offers replay and analysis to pandas users, and `dask` spreads those two over processes.
"""
