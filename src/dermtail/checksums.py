"""Noticing damage that leaves a file's size as it was."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

_TEXT = (".csv", ".json")


def checksum(file: Path) -> str:
    """Its SHA-256. A text's is the same whichever line endings it has, since Git and some transfers change those."""
    if file.suffix in _TEXT:
        return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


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
