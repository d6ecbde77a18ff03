"""The finished batches of ``predict`` or ``embed``, which lie in ``OUT.unfinished`` until the result is written."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dermtail.files import StrPath, new_file
from dermtail.workdir import WorkDir

Arrays = Mapping[str, NDArray[Any]]


class Journal:
    """Nothing is made on the disk before ``open``."""

    def __init__(self, out: Path, stack: ExitStack) -> None:
        self.out, self._workdir, self._stack, self._is_open = out, WorkDir(out), stack, False
        self._folder = self._workdir.work / "batches"

    def open(self) -> set[str]:
        """Hold the folder, and give the keys of the batches that it has."""
        self._stack.enter_context(self._workdir.held())
        self._is_open = True
        return {file.stem for file in self._folder.glob("*.npz")}

    def read(self, key: str) -> Arrays | None:
        """``None`` for a batch that is missing or fails its checksums."""
        try:
            with (self._folder / f"{key}.npz").open("rb") as stream, np.load(stream) as arrays:
                return dict(arrays)
        except Exception:  # Damage to an archive is reported under many unrelated types.
            return None

    def write(self, key: str, arrays: Arrays) -> None:
        with new_file(self._folder / f"{key}.npz", durable=False) as draft, draft.open("wb") as stream:
            np.savez(stream, **arrays)  # type: ignore[arg-type]

    def clear(self) -> None:
        if self._is_open:
            shutil.rmtree(self._folder, ignore_errors=True)


@contextmanager
def journal_for(out: StrPath | None) -> Iterator[Journal | None]:
    """It is removed if the block succeeds. With no ``out`` there is none."""
    if out is None:
        yield None
        return
    with ExitStack() as stack:
        yield (journal := Journal(Path(out).resolve(), stack))
        journal.clear()
