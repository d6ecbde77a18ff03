"""Tables of embeddings: an id for each image, and its features in numbered columns."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dermtail import notes
from dermtail.data.kinds import InputKind
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import NamedFrame, TablePlace, frame_html, with_index
from dermtail.data.tables.table import TABLE_SUFFIXES, Table, read_table, write_table
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath, in_units, new_file

MADE_BY = "made_by"
SUFFIXES = (".npz", ".npy", *TABLE_SUFFIXES)
MOST_TEXT_BYTES = 300_000_000
"""The reader of tables holds every cell as text, which takes about ten times the file's size."""

_NUMBERED = re.compile(r"(.*?)(\d+)\]?")


@dataclass(frozen=True)
class Embeddings:
    """The features of some images.

    Attributes:
        ids: The images' ids.
        values: An `[image, width]` array.
        failures: For each unreadable image, why it has no row.
        made_by: The backbone and the settings that made them; empty if that is not known. A model that was trained on
            embeddings refuses those of another maker.
    """

    ids: tuple[str, ...]
    values: NDArray[np.float32]
    failures: Mapping[str, str] = field(default_factory=dict)
    made_by: str = ""

    def __len__(self) -> int:
        return len(self.ids)

    def to_frame(self) -> pd.DataFrame:
        """Give a data frame with the columns `image`, `e0`, `e1` and so on."""
        frame = pd.DataFrame(self.values, columns=_numbered(self.values))
        frame.insert(0, "image", list(self.ids))
        frame.attrs[MADE_BY] = self.made_by
        return frame

    def __repr__(self) -> str:
        return f"<Embeddings: {len(self):,} images, of {self.values.shape[1]:,} numbers each>"

    def _repr_html_(self) -> str:
        failed = [f"Without a row: {listing(self.failures)}."] if self.failures else []
        return frame_html(self.to_frame(), f"{len(self):,} images, of {self.values.shape[1]:,} numbers each.", *failed)

    def write(self, path: StrPath) -> None:
        """Write the embeddings.

        Args:
            path: The file. A `.npz` gets the arrays `image`, `embedding` and `made_by`. Any other is CSV, with
                `made_by` as its last column. Any file of that name is replaced.

        Raises:
            DermtailError: The file can't be written.
        """
        path = Path(path)
        if path.suffix.lower() == ".npz":
            with new_file(path) as draft, draft.open("wb") as stream:
                np.savez(stream, image=np.array(self.ids), embedding=self.values, made_by=np.array(self.made_by))
            return
        rows = ([image, *values, self.made_by] for image, values in zip(self.ids, self.values, strict=True))
        write_table(path, ["image", *_numbered(self.values), MADE_BY], rows)


def is_embeddings_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_embeddings(place: TablePlace, encodings: Encodings = UTF8) -> tuple[Embeddings, Table]:
    """The embeddings, and the table of their ids with any other columns, which may hold labels."""
    if isinstance(place, Path) and place.suffix.lower() in (".npz", ".npy"):
        place, numbers = _from_arrays(place)
        columns, others = _feature_columns(_numbered(numbers), place), _other_cells(place)
        numbers = numbers if len(others.cells) == len(numbers) else numbers[others.cells.index]
    elif isinstance(place, NamedFrame):
        frame = with_index(place)
        columns = _feature_columns(list(frame.columns), place)
        others = _other_cells(NamedFrame(place.name, frame.drop(columns=columns)))
        cells = frame.loc[others.cells.index, columns]
        if text := [name for name, kind in cells.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise DermtailError(f"{place}: the column '{text[0]}' holds text, where an embedding has numbers.")
        numbers = cells.to_numpy(float, na_value=np.nan)
    else:
        _refuse_if_large(place)
        table = read_table(place, encodings)
        columns = _feature_columns(table.columns, place)
        others, numbers = Table(place, table.cells.drop(columns=columns)), table.numbers(columns)
    makers = {place.frame.attrs.get(MADE_BY, "")} if isinstance(place, NamedFrame) else set()
    if MADE_BY in others.columns:
        makers, others = set(others.cells[MADE_BY]), Table(place, others.cells.drop(columns=MADE_BY))
    if not (key := others.id_column()):
        raise DermtailError(f"{place} has no column that names the images. Add one, called 'image'.")
    if unused := [name for name in others.columns if name != key and not name.startswith("(column ")]:
        notes.remark(f"The embeddings are the columns {columns[0]} to {columns[-1]}, and not {listing(unused)}.")
    ids = others.unique_ids()
    values = finite(numbers, ids, place)
    return Embeddings(tuple(ids), values, made_by=InputKind.of(values[:1], makers).made_by), others


def finite(values: NDArray[Any], ids: Sequence[str], source: object) -> NDArray[np.float32]:
    """``[image, width]`` in float32, with a number everywhere."""
    if values.dtype.kind not in "biuf":
        raise DermtailError(f"{source} holds {values.dtype}, where an embedding has numbers.")
    extremes = np.array([values.min(axis=1, initial=0), values.max(axis=1, initial=0)], float)
    if len(bad := np.flatnonzero(~(abs(extremes) < 1e18).all(axis=0))):  # Their squares must be finite too.
        names = listing(ids[row] for row in bad.tolist())
        raise DermtailError(
            f"{source}: the embeddings of {names} are not all numbers. Compute them again, or drop them."
        )
    return values.astype(np.float32, copy=False)


def _numbered(values: NDArray[Any]) -> list[str]:
    return [f"e{at}" for at in range(values.shape[1])]


def _feature_columns(columns: list[str], source: object) -> list[str]:
    """The longest run of one name with different numbers, in the order of those. So no label is ever a feature."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for name in columns:
        if numbered := _NUMBERED.fullmatch(name):
            families[numbered[1]][int(numbered[2])] = name
    longest = max(map(len, families.values()), default=0)
    chosen = [family for family in families.values() if len(family) == longest]
    if longest < 2:
        raise DermtailError(
            f"{source} stands in place of the images, so it must hold their embeddings, in numbered columns such as "
            f"e0, e1, e2. It has {listing(columns)}. For a table of labels, give the folder of images, and --labels."
        )
    if len(chosen) > 1:
        firsts = listing(family[min(family)] for family in chosen)
        raise DermtailError(f"{source}: an embedding could start at each of {firsts}. Keep one, or number them as one.")
    return [chosen[0][number] for number in sorted(chosen[0])]


def _other_cells(others: NamedFrame) -> Table:
    """The reader of tables wants two columns, and there may be only the ids."""
    table = read_table(NamedFrame(others.name, others.frame.assign(**{"(row)": "-"})))
    return Table(others, table.cells.drop(columns="(row)"))


def _from_arrays(path: Path) -> tuple[NamedFrame, NDArray[Any]]:
    """The columns beside the embeddings, and those themselves, which are never copied."""
    form = "Save the ids and the embeddings together: numpy.savez(FILE, image=list_of_ids, embedding=array)."
    if path.suffix.lower() == ".npy":
        raise DermtailError(f"{path} has no ids, and rows are never matched by their order in a file. {form}")
    try:
        with path.open("rb") as stream, np.load(stream) as stored:
            arrays = dict(stored)
    except OSError as error:
        raise DermtailError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (ValueError, EOFError, TypeError, BadZipFile) as error:
        raise DermtailError(f"{path} is damaged, or holds Python objects, which are never loaded. {form}") from error
    matrices = [values for values in arrays.values() if values.ndim == 2]
    if len(matrices) != 1:
        raise DermtailError(f"{path} has {len(matrices)} arrays of two dimensions, where it needs one. {form}")
    columns = {
        {"ids": "id", "images": "image", "labels": "label"}.get(name, name): values.astype(str)
        for name, values in arrays.items()
        if values.shape == matrices[0].shape[:1]
    }
    frame = pd.DataFrame(columns, range(len(matrices[0])))
    frame.attrs[MADE_BY] = str(arrays.get(MADE_BY, ""))
    return NamedFrame(str(path), frame), matrices[0]


def _refuse_if_large(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MOST_TEXT_BYTES:
        raise DermtailError(
            f"{path} is above the limit of {in_units(MOST_TEXT_BYTES)} for embeddings as text. Save them as .npz, "
            "with the arrays 'image' and 'embedding'."
        )
