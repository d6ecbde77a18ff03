"""Label tables: their published shapes, their metadata, and the names of their classes."""
