"""Fetching one large file so that a broken transfer can go on, and unpacking an archive safely."""

import shutil
import stat
import zlib
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from zipfile import BadZipFile, ZipFile, ZipInfo

from dermtail.errors import DermtailError
from dermtail.files import is_litter
from dermtail.progress import Progress, Step

_CHUNK = 2**20
_TIMEOUT = 60


def fetch(url: str, file: Path, progress: Progress) -> None:
    """``file`` appears only when whole. A part goes on if the server vouches that its file is the same."""
    if file.exists():
        return
    part, version = file.with_name(f"{file.name}.part"), file.with_name(f"{file.name}.version")
    done = part.stat().st_size if part.exists() and version.exists() and version.stat().st_size else 0
    headers = {"Range": f"bytes={done}-", "If-Range": version.read_text(encoding="utf-8")} if done else {}
    try:
        with urlopen(Request(url, headers=headers), timeout=_TIMEOUT) as response:
            if response.status != 206:
                done = 0
                part.write_bytes(b"")
                version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "", "utf-8")
            elif not response.headers.get("Content-Range", "").startswith(f"bytes {done}-"):
                version.unlink()
                raise HTTPException("the server sent another part than was asked for")
            total = done + int(response.headers.get("Content-Length", 0))
            check_room(file.parent, total - done)
            with part.open("ab") as stream:
                while chunk := response.read1(_CHUNK):
                    done += stream.write(chunk)
                    progress(Step(f"Downloading {file.name}", done, total or done + 1))
        if done < total:
            raise HTTPException(f"the connection closed after {done:,} of {total:,} bytes")
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == 416 and done:  # The part is not shorter than the file.
            part.unlink()
            fetch(url, file, progress)
            return
        raise DermtailError(f"Cannot download {url}: {error}. Run the same command again to resume.") from error
    part.replace(file)


def unpack(archive: Path, folder: Path, progress: Progress) -> None:
    """Write the archive's plain files directly into ``folder``, checking each against its checksum.

    An archive that is damaged, or that points outside itself, is deleted so that the next run fetches it again.
    """
    try:
        with ZipFile(archive) as opened:
            members: dict[str, ZipInfo] = {}
            for member in opened.infolist():
                path = PureWindowsPath(member.filename)  # Knows both slashes, and drives.
                if path.anchor or ".." in path.parts or ":" in path.name or stat.S_ISLNK(member.external_attr >> 16):
                    raise BadZipFile(f"'{member.filename}' points outside the archive")
                if member.is_dir() or any(map(is_litter, path.parts)):
                    continue
                if members.setdefault(path.name, member) is not member:
                    raise BadZipFile(f"two files are named '{path.name}'")
            check_room(folder, sum(member.file_size for member in members.values()))
            for at, (name, member) in enumerate(members.items(), 1):
                with opened.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
                progress(Step(f"Unpacking {archive.name}", at, len(members)))
    except (BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise DermtailError(f"{archive.name} is unusable ({error}), and was deleted. Run the command again.") from error


def check_room(folder: Path, n_bytes: int) -> None:
    if (free := shutil.disk_usage(folder).free) < n_bytes:
        raise DermtailError(
            f"{folder} has {free / 1e9:.1f} GB free, and {n_bytes / 1e9:.1f} GB are needed. Free some, and run again."
        )
