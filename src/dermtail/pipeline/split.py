"""``dermtail split``."""

from collections.abc import Sequence
from pathlib import Path

from dermtail.data.dataset import load_dataset
from dermtail.data.label_tables import Columns, read_labels
from dermtail.data.split import DEFAULT_SHARES, UNITS, Split, make_split, read_parts
from dermtail.errors import DermtailError, suggestion
from dermtail.files import StrPath, as_paths, check_out_file
from dermtail.notes import Notes


def split(
    images: StrPath | None = None,
    labels: StrPath | Sequence[StrPath] = (),
    *,
    out: StrPath | None = None,
    by: str = "auto",
    seed: int = 0,
    shares: Sequence[float] = DEFAULT_SHARES,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Split:
    """Divide images into training, validation and test parts, keeping each patient or lesion on one side.

    Without ``labels``, ``images`` holds one folder a class. ``by="image"`` ignores lesions, as the papers do.
    """
    if by not in UNITS:
        raise DermtailError(f"Cannot split by '{by}'. {suggestion(by, UNITS)}")
    if seed < 0:
        raise DermtailError(f"The seed is {seed}. Give a number from 0 up.")
    notes, columns, tables = Notes(), Columns(id_column, label_column, group_column), as_paths(labels)
    if images is not None:
        labelled = load_dataset(Path(images), tables, columns, by, notes).labels
    elif tables:
        labelled = read_labels(tables, columns, by, notes)
    else:
        raise DermtailError("There is nothing to split. Give a folder of images, or a table with --labels.")
    made = make_split(labelled, by == "image", seed, notes, shares)
    if out is not None:
        # Results may rest on an earlier split, so not even a split file is replaced by a different one.
        check_out_file(Path(out), "this same split", lambda path: _holds(path, made))
        if not Path(out).exists() or not Path(out).stat().st_size:
            made.write(Path(out))
    return made


def _holds(path: Path, made: Split) -> bool:
    ids, parts = read_parts(path)
    return dict(zip(ids, parts, strict=True)) == dict(zip(made.labels.ids, made.parts, strict=True))
