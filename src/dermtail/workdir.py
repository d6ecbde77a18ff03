"""``OUT.unfinished``: the folder that holds a run's work until its result is whole, and its locks."""

import errno
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from dermtail.errors import DermtailError
from dermtail.files import is_litter, remove_drafts, writing

_ATTEMPTS = 5
_NOTICE = "about.txt"
_TEXT = "This is the work of an unfinished run of dermtail. The same command resumes it; deleting it starts anew.\n"


class BusyError(DermtailError):
    """Another run holds the lock."""


@contextmanager
def locked(file: Path, seconds: float) -> Iterator[None]:
    """Hold a lock that the system frees when its process ends, in whatever way.

    It raises filelock's ``Timeout`` after that many seconds; -1 waits for ever.
    """
    try:  # filelock would otherwise make do with the file's existence, which outlives a killed process.
        held = FileLock(file, fallback_to_soft=False).acquire(seconds)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        raise DermtailError(
            f"The file system of {file.parent} has no locks. Use a folder on another, or mount it with `flock`."
        ) from error
    with held:
        yield


@dataclass(frozen=True)
class WorkDir:
    """A run holds the whole folder. A job that trains one member holds it briefly, and then only that member."""

    out: Path

    @property
    def root(self) -> Path:
        return self.out.with_name(f"{self.out.name}.unfinished")

    @property
    def work(self) -> Path:
        return self.root / "work"

    @contextmanager
    def held(self, seconds: float = 0) -> Iterator[None]:
        """Hold the folder, waiting that long for it. It is removed afterwards if no work is left in it."""
        with writing(self.root):
            _despite_clearing(self._make)
        spent = False
        try:
            with self.holding("run", seconds):
                try:
                    if not self.held_members():
                        remove_drafts(self.root)
                    yield
                finally:
                    has_work = any(each.is_file() for each in self.work.rglob("*"))
                    spent = not has_work and not self.held_members()
                    if spent:
                        shutil.rmtree(self.work, ignore_errors=True)
        finally:
            if spent:
                self._remove()

    @contextmanager
    def holding(self, name: str, seconds: float = 0) -> Iterator[None]:
        with ExitStack() as stack:
            with writing(self.root):
                try:
                    _despite_clearing(lambda: stack.enter_context(locked(self.root / "locks" / name, seconds)))
                except Timeout as error:
                    raise self.busy() from error
            yield

    def held_members(self) -> set[str]:
        held = set()
        for name in {lock.name for lock in self.root.glob("locks/*")} - {"run"}:
            try:
                with self.holding(name):
                    pass
            except BusyError:
                held.add(name)
        return held

    def busy(self) -> BusyError:
        return BusyError(f"Another run is writing {self.out}. Wait for it to end, or give --out another folder.")

    def _make(self) -> None:
        present = {each.name for each in self.root.glob("*") if not is_litter(each.name)}
        if self.root.is_file() or (present and _NOTICE not in present and present != {"locks"}):
            raise DermtailError(f"{self.root} is in the way of this run's work. Move it, or give --out another name.")
        self.root.mkdir(parents=True, exist_ok=True)
        if _NOTICE not in present:
            (self.root / _NOTICE).write_text(_TEXT, encoding="utf-8")

    def _remove(self) -> None:
        shutil.rmtree(self.root / "locks", ignore_errors=True)
        with suppress(OSError):
            (self.root / _NOTICE).unlink(missing_ok=True)
            self.root.rmdir()


def _despite_clearing(step: Callable[[], object]) -> None:
    """Each job of an array removes the spent folder as it leaves, perhaps while another is entering."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(FileNotFoundError, FileExistsError):
            step()
            return
    step()
