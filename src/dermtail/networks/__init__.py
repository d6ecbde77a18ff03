"""Backbones, heads, augmentation, and the device that they run on."""
