"""The cases that a user hands over for prediction."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.cases.schema import IMAGE, CaseSchema
from dermtail.data.cases.table import CaseTable, ImageRow, metadata_of
from dermtail.data.collection import Collection, ImageSet, OneImage, as_content, of_embeddings, of_mapping
from dermtail.data.embeddings import Embeddings, is_embeddings_file
from dermtail.data.images.arrays import as_array, is_array
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import find_images, name_images, one_of_namesakes
from dermtail.data.names import IMAGE_SUFFIXES, IdIndex, mismatch
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.frames import as_table
from dermtail.errors import DermtailError, counted, listing

Images: TypeAlias = OneImage | Sequence[OneImage]

_UNNAMED = "(image "


@dataclass(frozen=True)
class Case:
    """One lesion to predict. Any modality or value may be left out.

    Attributes:
        id: The lesion's id in the predictions.
        images: One or several files, PIL images or arrays under each modality. A model without modalities needs no
            dictionary.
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


@dataclass(frozen=True)
class CaseImage:
    id: str
    modality: str
    content: ImageInput


@dataclass(frozen=True)
class GatheredCase:
    """A case in the model's own terms: with its modalities, and the ``[field]`` codes of the metadata."""

    id: str
    images: Sequence[CaseImage]
    metadata: Floats = field(default_factory=lambda: np.empty(0, np.float32))


@dataclass(frozen=True)
class Gathered:
    """``failures`` says why an image can't be used, or why a case has none."""

    cases: list[GatheredCase]
    failures: dict[str, str] = field(default_factory=dict)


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


def gather_images(inputs: Iterable[object]) -> Gathered:
    """A case for each image, in the order given."""
    return Gathered([GatheredCase(name, [CaseImage(name, IMAGE, each)]) for name, each in named_images(inputs).items()])


def gather_table(inputs: Iterable[object], table: CaseTable, schema: CaseSchema) -> Gathered:
    """The table's cases, in its order, with their images from among the inputs."""
    found = named_images(inputs)
    if any(name.startswith(_UNNAMED) and not isinstance(each, Path) for name, each in found.items()):
        raise DermtailError(
            "A table can't name an image that has no id. Give the images in a dictionary, or as dermtail.Case objects."
        )
    files = list(found.values())
    ids = [each.absolute().as_posix() if isinstance(each, Path) else name for name, each in found.items()]
    index = IdIndex(ids, "The inputs")
    places = [index.matches(row.image) for row in table.rows]
    if not any(places):
        raise DermtailError(
            f"The table of cases names none of these images: it has {listing((row.image for row in table.rows), 3)}, "
            f"and the files are {listing(found, 3)}. Give the table that lists them."
        )
    listed = {at for matches in places for at in matches}
    for matches in places:
        namesakes = [file for at in matches if isinstance(file := files[at], Path)]
        if len(namesakes) == len(matches) > 1 and (kept := one_of_namesakes(namesakes)):
            matches[:] = [matches[namesakes.index(kept)]]
    claims = Counter(matches[0] for matches in places if len(matches) == 1)
    rows: dict[str, list[ImageRow]] = defaultdict(list)
    images: dict[str, list[CaseImage]] = defaultdict(list)
    failures, names = {}, list(found)
    for row, matches in zip(table.rows, places, strict=True):
        rows[row.case].append(row)
        modality = schema.modality(row.modality)
        if row.fault:
            failures[row.image] = row.fault
        elif modality is None:
            failures[row.image] = _unknown_modality(row.modality, schema)
        elif len(matches) != 1:
            failures[row.image] = "several files have this name" if matches else "no such file"
        elif claims[matches[0]] > 1:
            failures[row.image] = "another row names the same file"
        else:
            images[row.case].append(CaseImage(names[matches[0]], modality, files[matches[0]]))
    if spare := [name for at, name in enumerate(names) if at not in listed]:
        hint = mismatch([row.image for row, matches in zip(table.rows, places, strict=True) if not matches], spare)
        subject = counted(
            len(spare),
            "image is in no row of the table of cases, and is",
            "images are in no row of the table of cases, and are",
        )
        text = f"{subject} not used: {listing(spare, 5)}."
        notes.warn(f"{text} {hint}".strip())
    by_column = metadata_of(rows, table)
    fields = schema.metadata.fields
    values = [{each.name: own.get(each.column) for each in fields} for own in by_column]
    codes = schema.metadata.code_all(list(rows), values)
    cases = [GatheredCase(case, images[case], own) for case, own in zip(rows, codes, strict=True)]
    return Gathered([*cases, *(GatheredCase(lesion, []) for lesion in table.imageless)], failures)


def gather_cases(cases: Sequence[Case], schema: CaseSchema) -> Gathered:
    """An image is named by its file or, if it has none to itself, by its case and position."""
    ids = [str(case.id) for case in cases]
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise DermtailError(f"Several cases have the id {listing(twice)}. Give each its own.")
    given = [_by_modality(case, schema) for case in cases]
    files = Counter(each.absolute() for own in given for _, each in own if isinstance(each, Path))
    names = dict(zip(files, name_images(list(files)), strict=True))
    codes = schema.metadata.code_all(ids, [schema.metadata.named(case.metadata) for case in cases])
    gathered, failures = [], {}
    for case, own, metadata in zip(ids, given, codes, strict=True):
        images = []
        for number, (written, content) in enumerate(own, 1):
            is_own_file = isinstance(content, Path) and files[content.absolute()] == 1
            name = names[cast(Path, content).absolute()] if is_own_file else f"{case} (image {number})"
            if modality := schema.modality(written):
                images.append(CaseImage(name, modality, content))
            else:
                failures[name] = _unknown_modality(written, schema)
        gathered.append(GatheredCase(case, images, metadata))
    return Gathered(gathered, failures)


def _by_modality(case: Case, schema: CaseSchema) -> list[tuple[str, ImageInput]]:
    if not isinstance(case.images, Mapping) and len(schema.modalities) > 1:
        raise DermtailError(
            f"The case '{case.id}' must say which of its images is which. Give them in a dictionary, under the "
            f"modalities {listing(schema.modalities)}."
        )
    found = []
    for modality, own in (
        case.images if isinstance(case.images, Mapping) else {schema.modalities[0]: case.images}
    ).items():
        for each in own if isinstance(own, list | tuple) else [own]:
            if not (pd.api.types.is_scalar(each) and pd.isna(each)):
                found.append((modality, as_content(each, f"An image of the case '{case.id}'")))
    if len(found) > 1 and schema.per == "image":
        raise DermtailError(
            f"The case '{case.id}' has {len(found)} images, and this model takes one. Give each its own case, or train "
            "with --per lesion."
        )
    return found


def _unknown_modality(written: str, schema: CaseSchema) -> str:
    return f"its modality '{written}' is none of the model's: {listing(schema.modalities)}"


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
