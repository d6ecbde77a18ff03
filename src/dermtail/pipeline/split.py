"""``dermtail split``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from dermtail import notes
from dermtail.data.collection import ImageSet, open_images
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.preparation import DataOptions, SplitOptions, split_only
from dermtail.data.split import DEFAULT_SHARES, UNITS, Split, read_parts
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.errors import DermtailError, suggestion
from dermtail.files import StrPath, check_out_file
from dermtail.progress import Progress, silent


@notes.gathering()
def split(
    images: ImageSet | None = None,
    labels: TableInputs = (),
    *,
    out: StrPath | None = None,
    by: str = "auto",
    seed: int = 0,
    shares: Sequence[float] = DEFAULT_SHARES,
    duplicates: TableInput | None = None,
    skip_bad: bool = False,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Split:
    """Divide images into training, validation and test sets, keeping each patient or lesion on one side.

    Args:
        images: The folder of images, a `SOURCES.toml`, or images in memory. It is optional beside `labels`, and lets
            copies and near-duplicates be found and kept together.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        out: The CSV file to write, if any. A different split is never replaced.
        by: `"auto"`, `"patient"`, `"lesion"`, or `"image"`, which ignores lesions as the papers do.
        seed: Another seed gives another split.
        shares: The three sets' shares of each class.
        duplicates: An audit's folder or `pairs.csv`, to add or overrule near-duplicates; `"none"` skips the search.
        skip_bad: Leave out missing or unreadable images and list them, where otherwise they are an error.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        Each image's set.

    Raises:
        DermtailError: A table or an image is unusable, a class is too rare to be in every set, or `out` is taken.

    Example:
        ```python
        parts = dermtail.split("images", "labels.csv", seed=1)
        print(parts.to_frame().value_counts("split"))
        ```
    """
    if by not in UNITS:
        raise DermtailError(f"Cannot split by '{by}'. {suggestion(by, UNITS)}")
    if seed < 0:
        raise DermtailError(f"The seed is {seed}. Give a number from 0 up.")
    reading = Reading(**options)
    place, tables = (None, as_tables(labels, "labels")) if images is None else open_images(images, labels, reading)
    data = DataOptions(place, tables, reading, duplicates, skip_bad)
    made = split_only(data, SplitOptions(by, seed, shares), progress)
    if out is not None:
        # Results may rest on an earlier split, so not even a split file is replaced by a different one.
        check_out_file(Path(out), "this same split", lambda path: _holds(path, made))
        if not Path(out).exists() or not Path(out).stat().st_size:
            made.write(Path(out))
    return made


def _holds(path: Path, made: Split) -> bool:
    ids, parts = read_parts(path)
    return dict(zip(ids, parts, strict=True)) == dict(zip(made.labels.ids, made.parts, strict=True))
