"""Finding image files, naming them, and hashing their bytes."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail import notes
from dermtail.data.images.decoding import ImageInput, UnreadableError, load_image
from dermtail.data.images.dicom import is_dicom
from dermtail.data.images.masks import find_masks
from dermtail.data.names import IMAGE_SUFFIXES
from dermtail.errors import DermtailError, counted, listing
from dermtail.files import is_litter

_RAW = ".cr2 .cr3 .nef .nrw .arw .dng .orf .raf .rw2 .pef .srw .raw"
_OTHER_PICTURES = (
    f"{_RAW} .gif .jxl .jp2 .j2k .jpx .jxr .jpe .mpo .psd .tga .pcx .ppm .pgm .pnm .exr .hdr .svg .svs .nii".split()
)
_LATER_FORMATS = (".dcm", ".dicom", ".avif")


def find_images(folder: Path) -> list[Path]:
    """Every photograph in a folder and the folders below it, sorted. Masks and other files are counted."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise DermtailError(f"{folder} {cause}. Give the folder that holds the images.")
    images, others, unread, visited = [], [], [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        others += [name for name in folders if is_litter(name)]
        folders[:] = sorted(name for name in folders if not is_litter(name) and (here / name).resolve() not in visited)
        for name in files:
            if name.lower().endswith(IMAGE_SUFFIXES) and not is_litter(name):
                images.append(here / name)
            elif not is_litter(name) and _is_another_picture(here / name):
                unread.append(here / name)
            else:
                others.append(name)
    if unread:
        kinds = Counter(
            file.suffix.lower() if file.suffix.lower() in _OTHER_PICTURES else "DICOM without .dcm" for file in unread
        )
        counts = listing(f"{n:,} {kind}" for kind, n in kinds.items())
        text = (
            f"{folder} holds pictures in a form that is not read: {counts}, "
            f"such as {min(unread).name}. Convert them to JPEG or PNG, or give a DICOM file its ending."
        )
        if not images:
            raise DermtailError(text)
        notes.warn(text)
    if masks := find_masks(images, folder):
        names = listing((file.relative_to(folder).as_posix() for file in sorted(masks)), 3)
        if len(masks) == len(images):
            raise DermtailError(f"{folder} holds only segmentation masks: {names}. Give the folder of photographs.")
        subject = counted(
            len(masks),
            "image is taken for a segmentation mask, and is",
            "images are taken for segmentation masks, and are",
        )
        notes.warn(f"{subject} ignored: {names}.")
        images = list(set(images) - set(masks))
    if not images:
        raise DermtailError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}). Check the path.")
    if others:
        notes.remark(f"Ignored {len(others):,} hidden or non-image items: {listing(sorted(others), 3)}.")
    return sorted(images)


def one_of_namesakes(files: Sequence[Path]) -> Path | None:
    """The file that stands for all, if they have equal bytes or the others are its DICOM or AVIF forms."""
    usual = [file for file in files if file.suffix.lower() not in _LATER_FORMATS] or files
    try:
        return min(usual) if len(usual) == 1 or len(set(map(content_hash, usual))) == 1 else None
    except UnreadableError:
        return None


def _is_another_picture(file: Path) -> bool:
    if file.suffix.lower() in _OTHER_PICTURES:
        return True
    if file.suffix[1:].isalpha() or file.name == "DICOMDIR" or not file.is_file() or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        return is_dicom(stream.read(132))


def name_images(paths: Sequence[Path]) -> list[str]:
    """An id for each file: its name, with the extension and the folders only as far as they tell it from the others."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    if twice := [path for path, count in Counter(whole).items() if count > 1]:
        raise DermtailError(f"{listing(twice)} is given twice. Leave one out.")
    stems = Counter(path.with_suffix("") for path in whole)
    parts = [(path if stems[path.with_suffix("")] > 1 else path.with_suffix("")).parts for path in whole]
    ids: dict[int, str] = {}
    depth = 0
    while len(ids) < len(parts):
        depth += 1
        tails = {at: key[-depth:] for at, key in enumerate(parts) if at not in ids}
        counts = Counter(tails.values())
        ids |= {at: "/".join(tail) for at, tail in tails.items() if counts[tail] == 1 or len(tail) < depth}
    return [ids[at] for at in range(len(parts))]


def content_hash(path: ImageInput) -> str:
    """The SHA-256 of a file's bytes, or of an array's shape and values."""
    if isinstance(path, Image.Image | np.ndarray):
        values = np.asarray(load_image(path) if isinstance(path, Image.Image) else path)
        return hashlib.sha256(f"{values.shape} {values.dtype}".encode() + values.tobytes()).hexdigest()
    if isinstance(path, bytes):
        return hashlib.sha256(path).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnreadableError(path, error.strerror) from error


def holds(file: Path, digest: str) -> bool:
    """Whether the file is still there, with the content that had this hash."""
    with suppress(UnreadableError):
        return content_hash(file) == digest
    return False
