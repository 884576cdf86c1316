"""Real-time physiological monitoring: samples in over MQTT, readings and alerts out."""

import lazy_loader

# The names are in __init__.pyi. Each loads at its first use, so that the command line starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

__version__ = "0.1.0"
