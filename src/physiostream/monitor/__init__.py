"""Samples, tracks, alert rules and the engine. No socket, file or clock."""
