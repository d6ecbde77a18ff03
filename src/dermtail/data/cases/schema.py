"""What a model's cases are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dermtail.data.cases.coding import MetadataCoding
from dermtail.data.names import column_key
from dermtail.errors import DermtailError

IMAGE, METADATA = "image", "metadata"
"""The names of two inputs: images of no stated modality, and all the metadata together."""

UNSTATED = ""
"""The modality of an image that the model is to tell by itself."""

MOST_MODALITIES = 4

Per = Literal["image", "lesion"]


@dataclass(frozen=True)
class CaseColumns:
    """What a row is, and the columns that say more of it. A column that is ``None`` is found by its name, or unused."""

    per: str = "image"
    modality: str | None = None
    metadata: Sequence[str] = ()
    id_column: str | None = None
    group_column: str | None = None
    ids_by_patient: bool = False

    def __post_init__(self) -> None:
        if self.per not in ("image", "lesion"):
            raise DermtailError(f"--per is '{self.per}'. Choose image or lesion.")

    @property
    def is_plain(self) -> bool:
        """Whether a case is just one image, which needs no table."""
        return self.per == "image" and self.modality is None and not self.metadata


@dataclass(frozen=True)
class CaseSchema:
    """The inputs that a model was trained on, and the columns by which it finds them in a table of new cases."""

    per: Per = "image"
    modalities: tuple[str, ...] = (IMAGE,)
    metadata: MetadataCoding = MetadataCoding()  # noqa: RUF009 (it is frozen)
    modality_column: str | None = None
    id_column: str | None = None
    group_column: str | None = None
    ids_by_patient: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.modalities, METADATA) if self.metadata.fields else self.modalities

    @property
    def columns(self) -> CaseColumns:
        metadata = [field.column for field in self.metadata.fields]
        return CaseColumns(
            self.per, self.modality_column, metadata, self.id_column, self.group_column, self.ids_by_patient
        )

    @property
    def is_plain(self) -> bool:
        return self.columns.is_plain

    def modality(self, written: str) -> str | None:
        """The model's name for a modality, whatever its case, spaces and punctuation."""
        if self.modality_column is None:
            return IMAGE
        return next((name for name in self.modalities if column_key(name) == column_key(written)), None)

    def describe(self) -> str:
        """For a report: the inputs, as a phrase."""
        text = f"images of the modalities {', '.join(self.modalities)}" if self.modality_column else "images"
        if self.metadata.fields:
            text += f"; and the metadata {', '.join(field.name for field in self.metadata.fields)}"
        return text
