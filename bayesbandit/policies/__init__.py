"""Rules for choosing an arm, and the contract for writing your own."""

import lazy_loader

# Lazy, so that the list can hold the solvers' policies although the solvers import the contract from here.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
