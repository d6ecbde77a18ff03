"""Metrics, their intervals, and the ISIC submission format. Nothing here imports torch."""
