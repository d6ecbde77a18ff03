"""Cost tables, pooling, calibration and decisions. Nothing here imports torch."""
