"""The cases that a user hands over for prediction."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias, cast

import pandas as pd

from dermtail import notes
from dermtail.data.cases.descriptions import Descriptions, ImageRow, read_descriptions
from dermtail.data.cases.schema import UNSTATED, CaseSchema
from dermtail.data.cases.table import CaseTable, assemble
from dermtail.data.collection import Collection, ImageSet, OneImage, as_content, of_embeddings, of_mapping
from dermtail.data.embeddings import Embeddings, is_embeddings_file
from dermtail.data.images.arrays import as_array, is_array
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import find_images, name_images, one_of_namesakes
from dermtail.data.kinds import InputKind
from dermtail.data.names import IMAGE_SUFFIXES, IdIndex, mismatch
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.frames import as_table
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, counted, listing

Images: TypeAlias = OneImage | Sequence[OneImage]

_UNNAMED = "(image "


@dataclass(frozen=True)
class Case:
    """One lesion to predict. Any modality or value may be left out.

    Attributes:
        id: The lesion's id in the predictions.
        images: One or several files, PIL images or arrays under each modality. Without a dictionary, the model tells
            their modalities by itself.
        metadata: Values under the names that the model was trained with.

    Example:
        ```python
        dermtail.Case("L1", {"dermoscopic": "a.jpg", "close-up": ["b.jpg", "c.jpg"]}, {"age": 60})
        ```
    """

    id: str
    images: Mapping[str, Images | None] | Images
    metadata: Mapping[str, object] = field(default_factory=dict)


Inputs: TypeAlias = ImageSet | OneImage | Case | Iterable[OneImage | Case | pd.DataFrame] | Mapping[str, object]


def as_list(inputs: Inputs) -> list[object]:
    if isinstance(inputs, Iterable) and not isinstance(inputs, str | Mapping | pd.DataFrame):
        is_pixels = is_array(inputs) and as_array(inputs).dtype.kind not in "OUS"
        return [inputs] if is_pixels else list(inputs)
    return [inputs]


def is_table(given: object) -> bool:
    """Of embeddings or of predictions."""
    if isinstance(given, str | Path):
        return is_embeddings_file(Path(given)) and Path(given).exists()
    return isinstance(given, pd.DataFrame | Embeddings)


def opened_embeddings(inputs: Iterable[object], encodings: Encodings) -> list[object]:
    """The inputs, with each table and each ``[image, width]`` array opened into its rows."""
    opened: list[object] = []
    for each in inputs:
        if isinstance(each, Embeddings):
            opened.append(of_embeddings(each))
        elif isinstance(each, pd.DataFrame) or (isinstance(each, str | Path) and is_embeddings_file(Path(each))):
            opened.append(of_embeddings(as_table(each, "embeddings"), encodings))
        else:
            opened += list(as_array(each)) if is_array(each) and as_array(each).ndim == 2 else [each]
    return opened


def gather(inputs: Sequence[object], tables: Sequence[Table], schema: CaseSchema) -> CaseTable:
    """The cases among some images, folders, ``Case`` objects or opened embeddings, which ``tables`` may describe."""
    if inputs and all(isinstance(each, Case) for each in inputs):
        if tables:
            raise DermtailError("The cases are given twice, as objects and as a table. Keep one of them.")
        ids = [str(case.id) for case in cast(list[Case], inputs)]
        if twice := [name for name, count in Counter(ids).items() if count > 1]:
            raise DermtailError(f"Several cases have the id {listing(twice)}. Give each its own.")
        cases = assemble(_of_objects(cast(list[Case], inputs), schema), schema, ids)
    elif tables:
        cases = assemble(_with_files(_described(tables, schema), inputs), schema)
    elif schema.is_plain:
        found = named_images(inputs)
        cases = CaseTable.of_images(list(found), list(found.values()))
    else:
        rows = [ImageRow(name, name, UNSTATED, content=image) for name, image in named_images(inputs).items()]
        cases = assemble(Descriptions(rows), schema)
    makers = [each.made_by for each in inputs if isinstance(each, Collection)]
    return replace(cases, kind=InputKind.of(cases.images, makers))


def _described(tables: Sequence[Table], schema: CaseSchema) -> Descriptions:
    if (column := schema.modality_column) is None or any(table.matching([column]) for table in tables):
        return read_descriptions(tables, schema.columns, lenient=True)
    notes.warn(f"No table has the column '{column}' of modalities.")
    return read_descriptions(tables, replace(schema.columns, modality=None), lenient=True).unstated()


def _with_files(described: Descriptions, inputs: Iterable[object]) -> Descriptions:
    """Each row with its image from among the inputs, or with the reason why it has none."""
    found = named_images(inputs)
    if any(name.startswith(_UNNAMED) and not isinstance(each, Path) for name, each in found.items()):
        raise DermtailError(
            "A table can't name an image that has no id. Give the images in a dictionary, or as dermtail.Case objects."
        )
    names, files = list(found), list(found.values())
    ids = [each.absolute().as_posix() if isinstance(each, Path) else name for name, each in found.items()]
    index = IdIndex(ids, "The inputs")
    places = [index.matches(row.image) for row in described.rows]
    if not any(places):
        raise DermtailError(
            f"The table of cases names none of these images: it has {listing((r.image for r in described.rows), 3)}, "
            f"and the files are {listing(found, 3)}. Give the table that lists them."
        )
    listed = {at for matches in places for at in matches}
    if spare := [name for at, name in enumerate(names) if at not in listed]:
        hint = mismatch([row.image for row, matches in zip(described.rows, places, strict=True) if not matches], spare)
        subject = counted(
            len(spare),
            "image is in no row of the table of cases, and is",
            "images are in no row of the table of cases, and are",
        )
        notes.warn(f"{subject} not used: {listing(spare, 5)}. {hint}".strip())
    for matches in places:
        namesakes = [file for at in matches if isinstance(file := files[at], Path)]
        if len(namesakes) == len(matches) > 1 and (kept := one_of_namesakes(namesakes)):
            matches[:] = [matches[namesakes.index(kept)]]
    claims = Counter(matches[0] for matches in places if len(matches) == 1)

    def placed(row: ImageRow, matches: list[int]) -> ImageRow:
        if len(matches) != 1:
            return replace(row, fault=row.fault or ("several files have this name" if matches else "no such file"))
        if claims[matches[0]] > 1:
            return replace(row, fault=row.fault or "another row names the same file")
        return replace(row, image=names[matches[0]], content=files[matches[0]])

    return replace(described, rows=list(map(placed, described.rows, places)))


def _of_objects(cases: Sequence[Case], schema: CaseSchema) -> Descriptions:
    """An image is named by its file or, if it has none to itself, by its case and position."""
    given = [_by_modality(case, schema) for case in cases]
    files = Counter(each.absolute() for own in given for _, each in own if isinstance(each, Path))
    names = dict(zip(files, name_images(list(files)), strict=True))
    rows = []
    for case, own in zip(cases, given, strict=True):
        metadata = schema.metadata.by_column(case.metadata)
        for number, (modality, content) in enumerate(own, 1):
            is_own_file = isinstance(content, Path) and files[content.absolute()] == 1
            name = names[cast(Path, content).absolute()] if is_own_file else f"{case.id} (image {number})"
            rows.append(ImageRow(name, str(case.id), modality, metadata, content=content))
    return Descriptions(rows)


def _by_modality(case: Case, schema: CaseSchema) -> list[tuple[str, ImageInput]]:
    found = []
    for modality, own in (case.images if isinstance(case.images, Mapping) else {UNSTATED: case.images}).items():
        for each in own if isinstance(own, list | tuple) else [own]:
            if not (pd.api.types.is_scalar(each) and pd.isna(each)):
                found.append((modality, as_content(each, f"An image of the case '{case.id}'")))
    if len(found) > 1 and schema.per == "image":
        raise DermtailError(
            f"The case '{case.id}' has {len(found)} images, and this model takes one. Give each its own case, or train "
            "with --per lesion."
        )
    return found


def named_images(inputs: Iterable[object]) -> dict[str, ImageInput]:
    """Each image under its id. One in memory is named by its key in a dictionary, or else by its position."""
    images: list[tuple[str | None, ImageInput]] = []
    for each in inputs:
        if isinstance(each, Collection | Mapping):
            images += (each if isinstance(each, Collection) else of_mapping(each)).items.items()
        elif is_array(each) and as_array(each).ndim == 4:
            images += [(None, one) for one in as_array(each)]
        elif isinstance(content := as_content(each, "An input"), Path) and _is_a_folders_name(content):
            images += [(None, file) for file in find_images(content)]
        else:
            images.append((None, content))
    if not images:
        raise DermtailError("No images were given. Give a file or a folder.")
    files = dict.fromkeys(each.absolute() for name, each in images if name is None and isinstance(each, Path))
    names = dict(zip(files, name_images(list(files)), strict=True))
    found: dict[str, ImageInput] = {}
    for at, (name, image) in enumerate(images):
        if name is None:
            found[names[image.absolute()] if isinstance(image, Path) else f"{_UNNAMED}{at})"] = image
        elif found.setdefault(name, image) is not image:
            raise DermtailError(f"Several inputs have the id '{name}'. Give each its own.")
    return found


def _is_a_folders_name(path: Path) -> bool:
    """A missing image is one input that fails, and a missing folder is an error."""
    return path.is_dir() or not (path.is_file() or path.suffix.lower() in IMAGE_SUFFIXES)
