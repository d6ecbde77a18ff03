"""The one reader and writer of tables, and the encodings that it is told."""
