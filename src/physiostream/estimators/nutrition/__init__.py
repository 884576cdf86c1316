"""The nutrition package."""
