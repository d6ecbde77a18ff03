"""Finding one lesion in several images, with no network: ``search.near_duplicates``."""
