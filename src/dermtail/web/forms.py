"""From a form's fields to a case in the model's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

from dermtail import notes
from dermtail.data.cases.inputs import CaseImage, GatheredCase
from dermtail.data.cases.schema import IMAGE, CaseSchema
from dermtail.errors import DermtailError, listing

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
    """``warnings`` has what was assumed or ignored."""

    case: GatheredCase
    warnings: list[str]
    explain: bool


@notes.gathering(quiet=True)
def question_of(form: Form, schema: CaseSchema, usual_modality: str, explain: bool) -> Question:
    """A lone file in the field ``image`` is taken to be of the ``usual_modality``."""
    images = []
    for file in form.files:
        modality = schema.modality(file.field)
        if modality is None and file.field == IMAGE and (len(form.files) == 1 or len(schema.modalities) == 1):
            modality = usual_modality
            if len(schema.modalities) > 1:
                notes.warn(
                    f"The image is taken to be '{modality}'. To say otherwise, name its field after its modality."
                )
        if modality is None:
            raise DermtailError(
                f"The form has a file under '{file.field}'. Put each under its modality: {listing(schema.modalities)}."
            )
        images.append(CaseImage(file.name, modality, file.content))
    if schema.is_plain:
        return Question(GatheredCase(images[0].id, images), notes.current().warnings, explain)
    values = dict(form.texts)
    if len(values) < len(set(form.texts)):
        raise DermtailError("The form gives one field two values. Send each field once.")
    case = values.pop(LESION_ID, "").strip() or images[0].id
    codes = schema.metadata.code_all([case], [schema.metadata.named(values)])
    return Question(GatheredCase(case, images, codes[0]), notes.current().warnings, explain)
