"""``dermtail synthesize``: the tutorial's data."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from dermtail.data.synthetic import write_synthetic
from dermtail.data.tables.table import read_table, write_table
from dermtail.errors import DermtailError
from dermtail.files import INVENTORY, StrPath, new_folder
from dermtail.progress import Progress, Step, silent

_TASK = "Drawing synthetic lesions"
_NOTICE = "SYNTHETIC.txt"
_SHARES = {"synthetic-common": 0.55, "synthetic-pale": 0.22, "synthetic-ragged": 0.17, "synthetic-red": 0.06}
_SETS = {"home": 400, "new": 60, "clinic": 120, "clinic-new": 80}
"""The lesions in each folder."""


def synthesize(out: StrPath = "synthetic", *, progress: Progress = silent) -> Path:
    """Draw synthetic lesions to practise on. They teach nothing about real skin.

    Each of four folders gets `images/` and `labels.csv`. `home` is for training, and has two faults for the audit to
    find: a file that is cut short, and a picture that was saved again as another lesion. `new` has later lesions
    from the same camera. `clinic` and `clinic-new` come from another camera, with darker and softer pictures.

    Args:
        out: The folder to write. An earlier output of this function is replaced.
        progress: Called with a `Step` after each folder.

    Returns:
        The folder `out`.

    Raises:
        DermtailError: `out` holds other files, or can't be written.
    """
    out = Path(out)
    if (out / INVENTORY).exists() and not (out / _NOTICE).is_file():
        raise DermtailError(f"{out} holds another result. Give --out a new or empty folder.")
    with new_folder(out, overwrite=True) as draft:
        (draft / _NOTICE).write_text("These lesions were drawn by a program. None is real skin.\n", encoding="utf-8")
        for number, (name, lesions) in enumerate(_SETS.items()):
            progress(Step(_TASK, number, len(_SETS)))
            write_synthetic(draft / name, lesions, seed=number, shares=_SHARES, prefix=f"{name}_")
        _plant_faults(draft / "home")
        for file in draft.glob("clinic*/images/*"):
            _change_camera(file)
        progress(Step(_TASK, len(_SETS), len(_SETS)))
    return out


def _plant_faults(folder: Path) -> None:
    labels = read_table(folder / "labels.csv").cells
    rows = labels.to_numpy().tolist()
    damaged, original = (folder / f"images/{row[0]}.jpg" for row in (rows[7], rows[0]))
    damaged.write_bytes(damaged.read_bytes()[:900])
    shutil.copyfile(original, folder / "images/home_synthetic_saved_again.jpg")
    rows.append(["home_synthetic_saved_again", "home_lesion_extra", rows[0][2]])
    write_table(folder / "labels.csv", list(labels.columns), rows)


def _change_camera(file: Path) -> None:
    with Image.open(file) as picture:
        pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.8))) / 255
    Image.fromarray((255 * pixels ** np.array([1.7, 1.3, 1.0])).astype(np.uint8)).save(file, quality=92)
