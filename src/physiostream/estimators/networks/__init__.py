"""The networks package."""
