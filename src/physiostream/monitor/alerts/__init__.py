"""The alerts package."""
