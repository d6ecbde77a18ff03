"""Near-duplicates, leaks and conflicting labels. Nothing here imports torch.

The package is not named ``audit``, because it would hide the function ``dermtail.audit``.
"""
