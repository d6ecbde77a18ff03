"""``dermtail download``."""

import shutil
from pathlib import Path

from dermtail import notes
from dermtail.data.download.published import HOST, MARKER, PUBLISHED
from dermtail.data.download.transfer import fetch, unpack
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.errors import DermtailError, suggestion
from dermtail.files import StrPath, is_litter, writing
from dermtail.progress import Progress, silent


@notes.gathering()
def download(name: str, folder: StrPath, *, mirror: str = HOST, progress: Progress = silent) -> Path:
    """Download a public training set, for non-commercial use. A broken transfer resumes at the next call.

    Args:
        name: `"isic2018"`, `"isic2019"` or `"milk10k"`.
        folder: A new folder, or that of an unfinished download.
        mirror: A host with the same files.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

    Returns:
        The folder, which `train` takes with no labels.

    Raises:
        DermtailError: The host can't be reached, the disk is too full, an archive is damaged, or the folder holds other
            files.
    """
    if (name := name.lower()) not in PUBLISHED:
        raise DermtailError(f"There is no data set '{name}'. {suggestion(name, PUBLISHED)}")
    if not mirror.startswith(("https://", "http://")):
        raise DermtailError(f"The mirror '{mirror}' is no web address. Give one that starts with https://.")
    published, folder = PUBLISHED[name], Path(folder)
    work = folder / ".partial"
    with writing(folder):
        _claim(folder, name)
        notes.remark(f"{published.title}. Licence: {published.licence}. Credit: {published.credit}.")
        notes.remark(f"Size: {published.size / 1e9:.1f} GB, and as much again while it is unpacked.")
        # Each folder is built among the partial files and then moved, so one that is there is whole.
        kinds = {"labels": published.tables, "images": (published.images,)}
        missing = [kind for kind in kinds if not (folder / kind).is_dir()]
        for kind in missing:
            shutil.rmtree(work / kind, ignore_errors=True)
            (work / kind).mkdir(parents=True)
            for path in kinds[kind]:
                fetch(f"{mirror.rstrip('/')}/{path}", file := work / Path(path).name, progress)
                if file.suffix == ".zip":
                    unpack(file, work / kind, progress)
                else:
                    shutil.copy(file, work / kind)
            if kind == "labels":
                _check_tables(work, kinds[kind])
        for kind in missing[::-1]:
            (work / kind).rename(folder / kind)
        shutil.rmtree(work, ignore_errors=True)
    return folder


def _claim(folder: Path, name: str) -> None:
    marker = folder / MARKER
    if marker.is_file():
        if (other := marker.read_text(encoding="utf-8").strip()) not in (name, ""):
            raise DermtailError(f"{folder} holds {other}. Give {name} a folder of its own.")
    elif folder.is_file() or (folder.is_dir() and not all(is_litter(file.name) for file in folder.iterdir())):
        raise DermtailError(f"{folder} holds other files. Give a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(name, encoding="utf-8")


def _check_tables(work: Path, paths: tuple[str, ...]) -> None:
    """A proxy's error page may come with a good status. It is caught here, before the large file is fetched."""
    try:
        with notes.gathering(quiet=True):
            read_labels(sorted((work / "labels").glob("*.csv")), Reading(), "auto")
    except DermtailError as error:
        for path in paths:
            (work / Path(path).name).unlink()
        raise DermtailError(f"The host did not send the label tables. Try again later. ({error})") from error
