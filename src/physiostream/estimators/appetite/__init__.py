"""The appetite package."""
