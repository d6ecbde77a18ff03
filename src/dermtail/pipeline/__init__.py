"""The commands as Python functions. ``import dermtail`` offers them."""
