"""The meals package."""
