"""Noticing damage that leaves a file's size as it was, and files that change between two readings."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dermtail.errors import ChangedError

_TEXT = (".csv", ".json")


@dataclass(frozen=True)
class Verified:
    """A path below ``root`` that gives only the bytes which ``checksums`` lists. Other files don't exist for it.

    Those in ``elsewhere`` lie outside ``root``.
    """

    root: Path
    checksums: Mapping[str, str]
    relative: Path = Path()
    elsewhere: Mapping[str, Path] = field(default_factory=dict)

    def __truediv__(self, name: str | Path) -> "Verified":
        return replace(self, relative=self.relative / name)

    def __str__(self) -> str:
        return str(self.root / self.relative)

    @property
    def checksum(self) -> str:
        return self.checksums[self.relative.as_posix()]

    def exists(self) -> bool:
        return self.relative.as_posix() in self.checksums

    def files(self) -> list[Path]:
        """Those in this folder and the folders below it, relative to it."""
        paths = map(Path, self.checksums)
        return [path.relative_to(self.relative) for path in paths if path.is_relative_to(self.relative)]

    def read_bytes(self) -> bytes:
        if not self.exists():
            raise FileNotFoundError(f"{self} is missing")
        try:
            content = self.elsewhere.get(self.relative.as_posix(), self.root / self.relative).read_bytes()
        except FileNotFoundError as error:
            raise self._changed() from error
        if _of_bytes(content, self.relative) != self.checksum:
            raise self._changed()
        return content

    def _changed(self) -> ChangedError:
        return ChangedError(
            f"{self.root} has changed since it was opened ({self.relative.as_posix()}), so its parts may belong to "
            "different models. Load it again."
        )


Stored = Path | Verified


def checksum(file: Path) -> str:
    """Its SHA-256. A text's is the same whichever line endings it has, since Git and some transfers change those."""
    if file.suffix in _TEXT:
        return _of_bytes(file.read_bytes(), file)
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _of_bytes(content: bytes, file: Path) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if file.suffix in _TEXT else content).hexdigest()


def checksums_of(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): checksum(file) for file in sorted(files) if file.is_file()}


def changed_files(folder: Path, checksums: Mapping[str, str]) -> list[str]:
    """Those that are missing, unreadable or not as they were written."""
    changed = []
    for name, expected in checksums.items():
        try:
            if not (folder / name).is_file() or checksum(folder / name) != expected:
                changed.append(name)
        except (OSError, ValueError):
            changed.append(name)
    return changed
