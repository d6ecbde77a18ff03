"""The public data sets that can be downloaded, and the folder that a download leaves."""

from dataclasses import dataclass
from pathlib import Path

from dermtail.errors import DermtailError

HOST = "https://isic-archive.s3.amazonaws.com/challenges"
MARKER = ".dermtail-download"
"""This file names a folder's data set. The download is whole once ``labels/`` stands beside it."""


@dataclass(frozen=True)
class Published:
    """``images`` and ``tables`` are paths on the host; ``size`` is that of the images' archive, in bytes."""

    title: str
    images: str
    tables: tuple[str, ...]
    size: int
    credit: str
    licence: str = "CC BY-NC 4.0 (https://creativecommons.org/licenses/by-nc/4.0/): give credit; no commercial use"


PUBLISHED = {
    "isic2018": Published(
        "ISIC 2018, task 3: the 10,015 training images",
        "2018/ISIC2018_Task3_Training_Input.zip",
        ("2018/ISIC2018_Task3_Training_GroundTruth.zip", "2018/ISIC2018_Task3_Training_LesionGroupings.csv"),
        2_771_732_744,
        "HAM10000 (Tschandl, Rosendahl and Kittler, 2018) and the challenge (Codella and others, 2019)",
    ),
    "isic2019": Published(
        "ISIC 2019: the 25,331 training images",
        "2019/ISIC_2019_Training_Input.zip",
        ("2019/ISIC_2019_Training_GroundTruth.csv", "2019/ISIC_2019_Training_Metadata.csv"),
        9_771_618_190,
        "ISIC and its contributing clinics, as the attribution file in the archive lists them",
    ),
    "milk10k": Published(
        "MILK10k: 5,240 training lesions, each with a close-up and a dermoscopic image",
        "milk10k/MILK10k_Training_Input.zip",
        ("milk10k/MILK10k_Training_GroundTruth.csv", "milk10k/MILK10k_Training_Metadata.csv"),
        314_000_000,
        "the MILK study team (2025)",
    ),
}


def downloaded_tables(folder: Path) -> list[Path]:
    """The label tables of a folder that ``download`` made; none for any other folder."""
    if not (folder / MARKER).is_file():
        return []
    if not (folder / "labels").is_dir():
        raise DermtailError(f"The download in {folder} is not finished. Run `dermtail download` again to resume it.")
    return sorted(file for file in (folder / "labels").glob("*.csv") if not file.name.startswith("."))
