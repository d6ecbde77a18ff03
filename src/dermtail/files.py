"""Writing files and folders whole or not at all, and never over somebody else's."""

import errno
import glob
import hashlib
import json
import math
import os
import platform
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dermtail.errors import DermtailError, DiskError, listing

StrPath = str | Path

INVENTORY = ".dermtail-files.json"
_DESKTOP_FILES = {".ds_store", "thumbs.db", "desktop.ini"}
_DRAFT = re.compile(r"\..+\.(?P<host>[0-9a-f]{8})?[0-9a-f]{8}\.partial")  # What a killed run leaves.
_SECONDS_UNTIL_STALE = 24 * 3600


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a desktop or an archiver."""
    return name.startswith(".") or name == "__MACOSX" or name.lower() in _DESKTOP_FILES


@contextmanager
def new_file(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which becomes ``path`` if the block succeeds. If ``durable``, it outlasts a power cut."""
    durable = durable and not any(map(_DRAFT.fullmatch, path.parent.parts))  # A folder's draft is flushed whole.
    draft = _draft_of(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if durable:
                _flush(draft)
            draft.replace(path)
            if durable:
                _flush(path.parent)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def new_part(path: Path) -> Iterator[Path]:
    """Yield a temporary folder, which becomes ``path`` if the block succeeds and no other process made it first."""
    draft = _draft_of(path)
    with writing(path):
        draft.mkdir(parents=True)
        try:
            yield draft
            _flush(*draft.rglob("*"), draft)
            try:
                draft.rename(path)
                _flush(path.parent)
            except OSError:
                if not path.is_dir():
                    raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def discard(folder: Path) -> None:
    """Remove a folder of dermtail's own. It is renamed first, so that what a kill leaves of it is only a draft."""
    with writing(folder), suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(_draft_of(folder)), ignore_errors=True)


def remove_drafts(folder: Path) -> None:
    """Remove what a killed process left half-written in a folder whose lock this one now holds.

    On some cluster file systems a lock binds only its own machine, so another machine's drafts go only when old.
    """
    _remove(folder.rglob(".*.partial"))


def _remove_drafts_of(path: Path) -> None:
    """What a killed run left of this very output may hold patients' data."""
    _remove(path.parent.glob(f".{glob.escape(path.name)}.{'?' * 16}.partial"))


def _remove(drafts: Iterable[Path]) -> None:
    for draft in list(filter(_is_abandoned, drafts)):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def check_out_file(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse an output path that is taken by anything but an earlier output of this kind."""
    _check_parent(path)
    if path.is_dir():
        raise DermtailError(f"{path} is a folder. Give the name of a file to write.")
    _remove_drafts_of(place := path.resolve())
    if owner := next((up for up in place.parents if place.relative_to(up).as_posix() in _inventory(up)), None):
        raise DermtailError(f"{path} is part of the result in {owner}. Choose another name.")
    if path.exists() and path.stat().st_size and not _recognised(path, is_ours):
        raise DermtailError(f"{path} already exists and is not {kind}. Choose another name, or move it away.")


def check_out_folder(path: Path, overwrite: bool) -> None:
    """Refuse an output folder unless it is new or empty or, with ``overwrite``, holds only what dermtail wrote."""
    _check_parent(path)
    if path.is_file():
        raise DermtailError(f"{path} is a file. Give --out a new or empty folder.")
    if path.resolve() == Path.cwd() or os.path.ismount(path.resolve()):
        raise DermtailError(f"{path} is the current folder or a mounted one. Give --out a new folder inside it.")
    present = _files_in(path)
    if foreign := sorted(present - _inventory(path)):
        raise DermtailError(f"{path} holds other files ({listing(foreign, 3)}). Give --out a new or empty folder.")
    if present and not overwrite:
        raise DermtailError(f"{path} holds an earlier result. Give --out another folder, or add --overwrite.")


@contextmanager
def new_folder(path: Path, overwrite: bool, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary folder, in ``scratch`` or beside ``path``, which takes its place if the block succeeds."""
    check_out_folder(path, overwrite)
    _remove_drafts_of(target := path.resolve())
    draft, former = (_draft_of(scratch / target.name if scratch else target) for _ in range(2))
    with writing(path):
        draft.mkdir(parents=True)
        try:
            yield draft
            (draft / INVENTORY).write_text(json.dumps(sorted(_files_in(draft)), indent=0), encoding="utf-8")
            _flush(*draft.rglob("*"), draft)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        try:
            check_out_folder(path, overwrite)
            if target.exists():
                target.rename(former)
            draft.rename(target)
        except (DermtailError, OSError) as error:
            kept = draft.rename(target.with_name(f"{target.name}-{uuid.uuid4().hex[:8]}"))
            raise DermtailError(f"{path} could not be replaced, so the result was left in {kept}.") from error
        _flush(target.parent)
        shutil.rmtree(former, ignore_errors=True)


def reserve(folder: Path, names: Sequence[str]) -> None:
    """List files that dermtail is about to write in a folder of its own, unless somebody else's is in the way."""
    ours = _inventory(folder)
    if taken := [name for name in names if name not in ours and (folder / name).exists()]:
        raise DermtailError(f"{folder} holds {listing(taken, 3)}, which dermtail did not write. Move it away.")
    with new_file(folder / INVENTORY) as draft:
        draft.write_text(json.dumps(sorted({*ours, *names} - {INVENTORY}), indent=0), encoding="utf-8")


def _inventory(folder: Path) -> set[str]:
    """The files that dermtail wrote in a folder."""
    try:
        return {INVENTORY, *json.loads((folder / INVENTORY).read_text(encoding="utf-8"))}
    except (OSError, ValueError, TypeError):
        return set()


def _recognised(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    try:
        return is_ours(path)
    except (DermtailError, OSError):
        return False


def _flush(*paths: Path) -> None:
    """Have the disk itself hold these files, and these folders' lists of names."""
    for path in paths:
        if os.name == "nt" and path.is_dir():  # Windows opens no folder, and flushes only what may be written.
            continue
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems can't.
                raise
        finally:
            os.close(descriptor)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{_host()}{uuid.uuid4().hex[:8]}.partial")


def _host() -> str:
    return hashlib.sha256(platform.node().encode()).hexdigest()[:8]


def _is_abandoned(draft: Path) -> bool:
    if not (named := _DRAFT.fullmatch(draft.name)):
        return False
    try:
        return named["host"] in (_host(), None) or time.time() - draft.stat().st_mtime > _SECONDS_UNTIL_STALE
    except FileNotFoundError:
        return False


def _files_in(folder: Path) -> set[str]:
    return {
        file.relative_to(folder).as_posix()
        for file in folder.rglob("*")
        if (file.is_symlink() or not file.is_dir())
        and file.name.lower() not in _DESKTOP_FILES
        and not _DRAFT.fullmatch(file.name)
    }


def _check_parent(path: Path) -> None:
    for parent in path.parents:
        if parent.is_file():
            raise DermtailError(f"Cannot write {path}: {parent} is a file. Choose another place.")


def size_of(folder: Path) -> int:
    """The bytes in a folder, from which another process may be removing files."""
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if file.is_file():
                total += file.stat().st_size
    return total


def in_units(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{math.ceil(n_bytes / 1e6)} MB"


def in_gib(n_bytes: float) -> str:
    """For memory, as cards are sold."""
    return f"{n_bytes / 2**30:,.1f} GiB"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the disk into an error that names ``path``."""
    try:
        yield
    except OSError as error:
        raise DiskError(f"Cannot write {path}: {error}. Free some space, or choose another place.") from error
