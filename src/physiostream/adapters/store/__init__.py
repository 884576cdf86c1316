"""The store: samples, readings, alerts and the engine's own notes, in SQL."""
