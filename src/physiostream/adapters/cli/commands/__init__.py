"""The commands. Each module has an `app`, and imports heavy libraries only when its command runs."""
