"""``dermtail cache``."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from dermtail.data.cache import cache_root, store_folders
from dermtail.files import size_of, writing


@dataclass(frozen=True)
class CacheUse:
    """What the cache holds.

    Attributes:
        folder: Where it is.
        sizes: The bytes of each kind of content, before any clearing.
    """

    folder: Path
    sizes: dict[str, int]


def cache(*, clear: bool = False) -> CacheUse:
    """Show, or empty, the cache of prepared pixels and features.

    Args:
        clear: Remove all that dermtail put there, and nothing else.

    Returns:
        The cache's place and size.

    Raises:
        DermtailError: A part of it can't be removed.
    """
    sizes: dict[str, int] = {}
    for folder in store_folders():
        kind = folder.name.partition("-")[0]
        sizes[kind] = sizes.get(kind, 0) + size_of(folder)
        if clear:
            with writing(folder):
                shutil.rmtree(folder)
    return CacheUse(cache_root(), sizes)
