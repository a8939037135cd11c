"""Measure what context compression saves and what it costs: tokens, dollars and lost facts."""

import lazy_loader

from compressbench.version import __version__ as __version__

# The exports are listed in __init__.pyi. Each loads on first use, so a script pays only for what it touches.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
