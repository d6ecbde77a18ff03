"""Arrays computed from images, kept on disk under each image's content hash and the settings that made them."""

import glob
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from numpy.typing import NDArray
from PIL import Image
from platformdirs import user_cache_path

from dermtail import notes
from dermtail.checksums import checksum
from dermtail.data.arrays import Ints
from dermtail.data.images.decoding import ImageInput, UnreadableError, decoding_pool, load_image, unreadable
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.errors import DermtailError
from dermtail.files import new_file, writing
from dermtail.progress import Progress, Step
from dermtail.workdir import locked

SHARD_ROWS = 512
_DIGITS = 16
_HEADER_START = 10  # A .npy file begins with this many bytes, of which the last two give the length of its header.
_LAYOUT = 2  # Raise this when the same settings would give other arrays.


def cache_root() -> Path:
    return Path(os.environ.get("DERMTAIL_CACHE") or user_cache_path("dermtail", appauthor=False)).expanduser()


def store_folders() -> list[Path]:
    """What dermtail keeps in the cache's folder, which may hold other things too."""
    return sorted(each for each in cache_root().glob("*-*") if re.fullmatch(r"[a-z]+-[0-9a-f]{20}", each.name))


@contextmanager
def new_mark() -> Iterator[str]:
    """The name of a passing file in the cache, by which another machine can tell whether it has the same cache."""
    with writing(cache_root()):
        cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
        (mark := cache_root() / f".{uuid.uuid4().hex}.mark").touch()
    try:
        yield mark.name
    finally:
        mark.unlink(missing_ok=True)


@dataclass(frozen=True)
class CachedRows:
    """Row ``i`` is row ``offsets[i]`` of ``files[shards[i]]``."""

    files: tuple[Path, ...]
    shards: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.shards)

    @staticmethod
    def joined(parts: Sequence["CachedRows"]) -> "CachedRows":
        starts = np.cumsum([0, *(len(part.files) for part in parts)])
        shards = np.concatenate([part.shards + start for part, start in zip(parts, starts, strict=False)])
        files = tuple(file for part in parts for file in part.files)
        return CachedRows(files, shards, np.concatenate([part.offsets for part in parts]))

    def take(self, rows: Ints) -> NDArray[Any]:
        """Each run of neighbouring rows is one read. Nothing stays open, which bounds the memory and the files."""
        shards, offsets = self.shards[rows], self.offsets[rows]
        starts = np.flatnonzero(np.r_[True, (np.diff(shards) != 0) | (np.diff(offsets) != 1)])
        runs = np.column_stack([shards[starts], offsets[starts], starts, np.r_[starts[1:], len(rows)]])
        try:
            shape, dtype = self._row
            taken = np.empty((len(rows), *shape), dtype)
            content, size = taken.reshape(-1).view(np.uint8).data, taken[:1].nbytes
            for shard, own in groupby(sorted(runs.tolist()), itemgetter(0)):
                with self.files[shard].open("rb", buffering=_HEADER_START) as stream:
                    header = _HEADER_START + int.from_bytes(stream.read(_HEADER_START)[-2:], "little")
                    for _, offset, start, stop in own:
                        stream.seek(header + offset * size)
                        if stream.readinto(content[start * size : stop * size]) < (stop - start) * size:
                            raise EOFError
        except (FileNotFoundError, EOFError) as error:
            raise DermtailError("The cache was cleared while it was in use. Give the same command again.") from error
        return taken

    @cached_property
    def _row(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        first = np.load(self.files[0], mmap_mode="r")
        return first.shape[1:], first.dtype


@dataclass(frozen=True)
class RowsInMemory:
    """Arrays of one shape, which are read as cached rows are."""

    values: Sequence[Any] | NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints) -> NDArray[Any]:
        return np.array([self.values[row] for row in rows.tolist()])


Rows = CachedRows | RowsInMemory


class Store:
    """A folder of shards that only grows. A shard is never changed, so several runs can share the folder.

    A shard's name is the start of its keys' checksum and of its array's. One that fails either is removed, with a
    warning, and so its rows are computed again.
    """

    def __init__(self, kind: str, settings: Mapping[str, object]) -> None:
        digest = hashlib.sha256(json.dumps([_LAYOUT, settings], sort_keys=True).encode()).hexdigest()
        self._folder = cache_root() / f"{kind}-{digest[:20]}"
        try:
            cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise DermtailError(f"Cannot make the cache: {error}. Set DERMTAIL_CACHE to a writable folder.") from error
        self._shards: dict[Path, list[str]] = {}
        self._places: dict[str, tuple[Path, int]] = {}
        self._whole: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        """Take in the shards that other runs have added."""
        known = {file.name for file in self._shards}
        for name in sorted(glob.glob("*.keys", root_dir=self._folder)):  # noqa: PTH207 (makes no path of a known name)
            if (own := name.removesuffix("keys") + "npy") not in known:
                with suppress(FileNotFoundError):
                    if own.startswith(_short(keys := (self._folder / name).read_bytes())):
                        self._register(self._folder / own, keys.decode("ascii").split())
                    else:
                        self._remove(self._folder / name)

    def missing(self, keys: Sequence[str]) -> list[int]:
        """The positions of the keys that have no sound row yet, each key once."""
        while unchecked := {self._places[key][0] for key in keys if key in self._places} - self._whole:
            for file in unchecked:
                self._check(file)
        return list({key: at for at, key in enumerate(keys) if key not in self._places}.values())

    def to_fill(self, keys: Sequence[str], shards: int = 1) -> Generator[list[int], None, None]:
        """The missing positions, so many ``shards`` at a time. A run waits only for another with those same rows."""
        todo = self.missing(keys)
        for start in range(0, len(todo), shards * SHARD_ROWS):
            shard = todo[start : start + shards * SHARD_ROWS]
            with self._filling(own := [keys[at] for at in shard]):
                left = [shard[at] for at in self.missing(own)]
                if left:
                    yield left

    def add(self, keys: Sequence[str], values: NDArray[Any]) -> None:
        np.save(content := io.BytesIO(), np.ascontiguousarray(values))
        index = "\n".join(keys).encode("ascii")
        file = self._folder / f"{_short(index)}{_short(content.getbuffer())}.npy"
        for place, written in ((file, content.getbuffer()), (file.with_suffix(".keys"), index)):
            with new_file(place, durable=False) as draft:
                draft.write_bytes(written)
        self._register(file, keys)
        self._whole.add(file)

    def discard(self) -> None:
        """Remove a store that no other run reads."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def rows(self, keys: Sequence[str]) -> CachedRows:
        files, offsets = zip(*(self._places[key] for key in keys), strict=True)
        numbers = {file: at for at, file in enumerate(dict.fromkeys(files))}
        return CachedRows(tuple(numbers), np.array([numbers[file] for file in files]), np.array(offsets))

    @contextmanager
    def _filling(self, keys: Sequence[str]) -> Iterator[None]:
        file = self._folder / f"{_short(''.join(keys).encode())}.lock"
        with ExitStack() as held:
            with writing(self._folder):
                try:
                    held.enter_context(locked(file, 0))
                except Timeout:
                    notes.remark("Waiting for another run, which is filling the same cache.")
                    held.enter_context(locked(file, -1))
            self.refresh()
            yield

    def _register(self, file: Path, keys: Sequence[str]) -> None:
        self._shards[file] = list(keys)
        self._places |= {key: (file, offset) for offset, key in enumerate(keys) if key not in self._places}

    def _check(self, file: Path) -> None:
        with suppress(OSError):
            status = file.stat()
            if file.stem.endswith(_checksum(file, status.st_size, status.st_ctime_ns, status.st_mtime_ns)):
                self._whole.add(file)
                return
        self._remove(file)
        others, self._shards, self._places = self._shards, {}, {}
        for other, keys in others.items():
            if other != file:
                self._register(other, keys)

    def _remove(self, damaged: Path) -> None:
        notes.warn(f"{damaged} is damaged, so its rows are computed again.")
        with writing(damaged):
            for suffix in (".keys", ".npy"):
                damaged.with_suffix(suffix).unlink(missing_ok=True)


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
    make: Callable[[Image.Image], NDArray[Any]],
    task: str,
    progress: Progress,
) -> CachedRows:
    """``make`` of each image, decoding only what the store lacks. One error names all the unreadable files."""
    if not (total := len(store.missing(hashes))):
        return store.rows(hashes)
    failures: list[UnreadableError] = []

    def prepare(at: int) -> NDArray[Any] | None:
        try:
            return make(load_image(paths[at]))
        except UnreadableError as error:
            failures.append(error)
            return None

    with decoding_pool() as pool, closing(store.to_fill(hashes)) as shards:
        for number, shard in enumerate(shards):
            progress(Step(task, number * SHARD_ROWS, total))
            done = {hashes[at]: a for at, a in zip(shard, pool.map(prepare, shard), strict=True) if a is not None}
            if done:
                store.add(list(done), np.stack(list(done.values())))
    progress(Step(task, total, total))
    if failures:
        raise unreadable(sorted(failures, key=str))
    return store.rows(hashes)


@lru_cache(2**16)
def _checksum(file: Path, *stamp: int) -> str:
    """A process reads a shard for this only once, unless its size or its times have changed."""
    return checksum(file)[:_DIGITS]


def _short(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
