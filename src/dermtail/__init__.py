"""Long-tailed, cost-aware skin-lesion classification. For research; not a medical device.

``__init__.pyi`` lists the public names. Each is imported at its first use, so that scoring tables never loads torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
