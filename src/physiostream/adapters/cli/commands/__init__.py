"""This package holds the commands, in modules that are named after them.

Each module has a Typer `app`, which `cli.main` finds by itself. A command's docstring is its help text. Commands import
heavy libraries only when they run, so that `physiostream --help` stays quick.
"""
