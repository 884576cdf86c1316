"""The motor package."""
