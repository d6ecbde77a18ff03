"""Fusing any classifiers' probabilities, with scikit-learn's interface. Nothing here imports torch."""

import lazy_loader

# scikit-learn takes a second to load, so the estimators of __init__.pyi are imported at their first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
