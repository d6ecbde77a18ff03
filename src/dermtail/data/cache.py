"""Arrays computed from images, kept on disk under each image's content hash and the settings that made them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from PIL import Image
from platformdirs import user_cache_path

from dermtail.data.arrays import Ints, Pixels
from dermtail.data.images.decoding import ImageInput, UnreadableError, decoding_pool, load_image, unreadable
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.errors import DermtailError
from dermtail.files import new_file, writing
from dermtail.notes import Notes
from dermtail.progress import Progress, Step

SHARD_ROWS = 512
_LAYOUT = 1  # Raise this when the same settings would give other arrays.


def cache_root() -> Path:
    return Path(os.environ.get("DERMTAIL_CACHE") or user_cache_path("dermtail", appauthor=False)).expanduser()


def store_folders() -> list[Path]:
    """What dermtail keeps in the cache's folder, which may hold other things too."""
    return sorted(each for each in cache_root().glob("*-*") if re.fullmatch(r"[a-z]+-[0-9a-f]{20}", each.name))


@dataclass(frozen=True)
class CachedRows:
    """Row ``i`` is row ``offsets[i]`` of ``files[shards[i]]``."""

    files: tuple[Path, ...]
    shards: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.shards)

    def take(self, rows: Ints) -> NDArray[Any]:
        # Shards are mapped only while they are read, which bounds both the open files and the resident memory.
        shards, offsets = self.shards[rows], self.offsets[rows]
        try:
            first = np.load(self.files[shards[0]], mmap_mode="r")
            taken = np.empty((len(rows), *first.shape[1:]), first.dtype)
            for shard in np.unique(shards):
                taken[shards == shard] = np.load(self.files[shard], mmap_mode="r")[offsets[shards == shard]]
        except FileNotFoundError as error:
            raise DermtailError("The cache was cleared while it was in use. Give the same command again.") from error
        return taken


class Store:
    """A folder of shards that only grows. A shard is never changed, so several runs can share the folder."""

    def __init__(self, kind: str, settings: Mapping[str, object]) -> None:
        digest = hashlib.sha256(json.dumps([_LAYOUT, settings], sort_keys=True).encode()).hexdigest()
        self._folder = cache_root() / f"{kind}-{digest[:20]}"
        try:
            cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise DermtailError(f"Cannot make the cache: {error}. Set DERMTAIL_CACHE to a writable folder.") from error
        self._files: list[Path] = []
        self._places: dict[str, tuple[int, int]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in the shards that other runs have added."""
        known = set(self._files)
        for index in sorted(self._folder.glob("*.keys")):
            if (file := index.with_suffix(".npy")) not in known:
                keys = index.read_text(encoding="ascii").split()
                if _is_whole(file, len(keys)):
                    self._register(file, keys)

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Wait for any other run that is adding rows, so that none is computed twice."""
        lock = FileLock(self._folder / "lock")
        with writing(self._folder):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                Notes().remark("Waiting for another run, which is filling the same cache.")
                lock.acquire()
        try:
            self.refresh()
            yield
        finally:
            lock.release()

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def missing(self, keys: Sequence[str]) -> list[int]:
        """The positions of the keys that have no row yet, each key once."""
        return list({key: at for at, key in enumerate(keys) if key not in self._places}.values())

    def add(self, keys: Sequence[str], values: NDArray[Any]) -> None:
        file = self._folder / f"{uuid.uuid4().hex}.npy"
        with new_file(file) as draft, draft.open("wb") as stream:
            np.save(stream, values)
        with new_file(file.with_suffix(".keys")) as draft:
            draft.write_text("\n".join(keys), encoding="ascii")
        self._register(file, keys)

    def rows(self, keys: Sequence[str]) -> CachedRows:
        shards, offsets = np.array([self._places[key] for key in keys]).T
        return CachedRows(tuple(self._files), shards, offsets)

    def _register(self, file: Path, keys: Sequence[str]) -> None:
        self._places |= {key: (len(self._files), offset) for offset, key in enumerate(keys)}
        self._files.append(file)


def cached_pixels(
    paths: Sequence[ImageInput], hashes: Sequence[str], preprocessing: Preprocessing, progress: Progress
) -> CachedRows:
    """``[image, size, size, 3]``."""
    return cached(pixel_store(preprocessing), paths, hashes, preprocessing, "Preparing images", progress)


def pixel_store(preprocessing: Preprocessing) -> Store:
    return Store("pixels", asdict(preprocessing))


def cached(
    store: Store,
    paths: Sequence[ImageInput],
    hashes: Sequence[str],
    make: Callable[[Image.Image], Pixels],
    task: str,
    progress: Progress,
) -> CachedRows:
    """``make`` of each image, decoding only what the store lacks. One error names all the unreadable files."""
    if not store.missing(hashes):
        return store.rows(hashes)
    failures: list[UnreadableError] = []

    def prepare(at: int) -> Pixels | None:
        try:
            return make(load_image(paths[at]))
        except UnreadableError as error:
            failures.append(error)
            return None

    with store.filling(), decoding_pool() as pool:
        todo = store.missing(hashes)
        for start in range(0, len(todo), SHARD_ROWS):
            shard = todo[start : start + SHARD_ROWS]
            done = {hashes[at]: a for at, a in zip(shard, pool.map(prepare, shard), strict=True) if a is not None}
            if done:
                store.add(list(done), np.stack(list(done.values())))
            progress(Step(task, start + len(shard), len(todo)))
    if failures:
        raise unreadable(sorted(failures, key=str))
    return store.rows(hashes)


def _is_whole(file: Path, rows: int) -> bool:
    """A shard that was deleted or cut short is computed again."""
    try:
        return len(np.load(file, mmap_mode="r")) == rows
    except (OSError, ValueError, EOFError):
        return False
