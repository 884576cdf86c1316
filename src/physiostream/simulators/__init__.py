"""Seeded synthetic people, with their hidden truth, and device faults."""
