"""A reducer in production: the compressor, its state and the framework hooks."""

import lazy_loader

# So that `cb.hooks` loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["hooks"])
