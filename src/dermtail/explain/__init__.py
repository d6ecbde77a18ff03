"""Class activation maps, their overlays, and the out-of-distribution check."""
