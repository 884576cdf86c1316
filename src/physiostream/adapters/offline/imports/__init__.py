"""This package loads files into a store, previews such an import, and undoes it.

The `import` command calls `operations`. Only an engine changes a store, so `batching` cuts the samples into small
requests, for the running engine or for one that is started for the purpose. The engine notes what each request added,
and `history` lists and undoes imports from those notes. `dry_run` makes the same checks but writes nothing.
"""
