"""From a form's fields to a case in the model's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dermtail import notes
from dermtail.data.cases.descriptions import Descriptions, ImageRow
from dermtail.data.cases.schema import IMAGE, UNSTATED
from dermtail.data.cases.table import CaseTable, assemble
from dermtail.errors import DermtailError, listing
from dermtail.model.manifest import Manifest

MOST_BYTES = 50 * 10**6
MOST_IMAGES = 16
LESION_ID = "lesion_id"


@dataclass(frozen=True)
class Upload:
    field: str
    name: str
    content: bytes


@dataclass(frozen=True)
class Form:
    files: Sequence[Upload]
    texts: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Question:
    """``warnings`` has what was assumed or ignored, and ``typed`` the metadata as they were sent."""

    case: CaseTable
    warnings: list[str]
    typed: Mapping[str, str]
    explain: bool = False
    card: bool = False


def assumed(image: str, modality: str) -> str:
    return f"{image} is taken to be '{modality}'. To say otherwise, give it in the field of its modality."


@notes.gathering(quiet=True)
def question_of(form: Form, manifest: Manifest) -> Question:
    """A model that can't tell the modality of a lone file in the field ``image`` takes it to be its weightiest."""
    images, schema = [], manifest.cases
    for file in form.files:
        modality = schema.modality(file.field)
        if modality is None and file.field == IMAGE:
            if manifest.tells_modalities or len(schema.modalities) == 1:
                modality = UNSTATED
            elif len(form.files) == 1:
                modality = manifest.modalities_by_weight()[0]
                notes.warn(assumed(file.name, modality))
        if modality is None:
            raise DermtailError(
                f"The form has a file under '{file.field}'. Put each under its modality: {listing(schema.modalities)}."
            )
        images.append(ImageRow(file.name, "", modality, content=file.content))
    texts = () if schema.is_plain else form.texts
    if len(values := dict(texts)) < len(set(texts)):
        raise DermtailError("The form gives one field two values. Send each field once.")
    case = values.pop(LESION_ID, "").strip() or images[0].image
    metadata = schema.metadata.by_column(values)
    rows = [replace(row, case=case, metadata=metadata) for row in images]
    typed = {name: value for name, value in values.items() if value.strip()}
    return Question(assemble(Descriptions(rows), schema), notes.current().warnings, typed)
