"""Load files into a store, rehearse that, and undo it."""
