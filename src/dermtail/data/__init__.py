"""Tables, images, splits and the cache. Nothing here imports torch."""
