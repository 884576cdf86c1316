"""Samples, tracks, alert rules and the engine. No socket, file or clock."""

import lazy_loader

# The names are in __init__.pyi. Each loads at its first use, so that the command line starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
