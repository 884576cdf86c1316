"""Bulk work, split by subject on Dask."""
