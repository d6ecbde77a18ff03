"""What a backbone and a network are, apart from their weights. Nothing here imports torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, TypeAdapter

from dermtail.checksums import Stored
from dermtail.data.cases.coding import MetadataCoding
from dermtail.data.cases.schema import IMAGE
from dermtail.data.images.preprocessing import Colour, Framing, Preprocessing
from dermtail.data.kinds import InputKind

SPEC_FILE, ORIGIN_FILE, METADATA_FILE = "backbone.json", "origin.json", "metadata.json"
HEAD_FILE, MEANS_FILE, OOD_FILE = "head.safetensors", "class_means.safetensors", "familiarity.safetensors"
LORA_FILE = "lora.safetensors"
OOD_STATISTICS, OOD_REFERENCE = "statistics", "reference"
"""The optional parts of ``OOD_FILE``, which begin their tensors' names."""

LARGEST_SIZE, MOST_VIEWS = 2048, 8

FolderName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]
Summary = Literal["mean", "centre", "spread", "skin", "lesion", "lesion-spread"]
Output = Literal["linear", "cosine", "scaled", "nearest-mean"]


WITHOUT_PROBE: dict[Summary, Summary] = {"skin": "mean", "lesion": "centre", "lesion-spread": "spread"}
"""The summaries that need a lesion probe, and what stands in for each where there is none."""


@dataclass(frozen=True)
class LesionProbe:
    """A logistic regression that says whether a place is lesion, with one row of ``weights`` for each of ``layers``."""

    layers: tuple[int, ...]
    weights: tuple[tuple[float, ...], ...]
    bias: float
    credit: str


@dataclass(frozen=True)
class BackboneSpec:
    """``mean`` and ``std`` are for pixels in [0, 1]. ``layers`` counts blocks from 1; none means the final output."""

    library: Literal["timm", "transformers", "registered"]
    name: str
    preprocessing: Preprocessing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    layers: tuple[int, ...]
    summaries: tuple[Summary, ...]
    lesion_probe: LesionProbe | None = field(default=None, repr=False)


@dataclass(frozen=True)
class BackboneRequest:
    """``name`` is timm's, a Hub model's, a folder's or a registered module's.

    ``weights`` is ``pretrained``, ``random`` or a file, whose keys may begin with ``weights_prefix``. With no ``size``,
    the backbone's own is taken. With no ``layers``, ``spaced_layers`` evenly spaced blocks are read. A
    ``trimmed`` backbone may go without the blocks above its ``layers``.
    """

    name: str
    weights: str
    size: int | None
    colour: Colour = "none"
    layers: tuple[int, ...] = ()
    summaries: tuple[Summary, ...] = ("mean",)
    framing: Framing = "crop"
    drop_path: float = 0.0
    weights_prefix: str = ""
    spaced_layers: int = 0
    trimmed: bool = False

    def preprocessing(self, own_size: int) -> Preprocessing:
        return Preprocessing(self.size or own_size, self.colour, self.framing)


@dataclass(frozen=True)
class Origin:
    """Where a backbone's first weights came from, with their publisher's licence and Hub commit if they are known."""

    weights: Literal["pretrained", "random", "file", "module"]
    licence: str | None = None
    revision: str | None = None


@dataclass(frozen=True)
class MetadataSpec:
    """``known`` has, for each field, the positions of the categories that a network trained on."""

    coding: MetadataCoding
    known: tuple[tuple[int, ...], ...]

    @staticmethod
    def read(file: Stored) -> "MetadataSpec":
        return TypeAdapter(MetadataSpec).validate_json(file.read_bytes())

    def to_bytes(self) -> bytes:
        return TypeAdapter(MetadataSpec).dump_json(self, indent=1)

    def recoded(self, wider: MetadataCoding) -> "MetadataSpec":
        """For the codes of a coding with the same fields, and these categories among its own."""
        fields, known = [], []
        for own, other, positions in zip(self.coding.fields, wider.fields, self.known, strict=True):
            fields.append(replace(own, categories=other.categories))
            known.append(tuple(int(other.code(own.categories[at])) for at in positions))
        return MetadataSpec(MetadataCoding(tuple(fields)), tuple(known))


def unpinned(name: str) -> str:
    """A backbone's name without any ``@revision``. A folder's name may hold an @ of its own."""
    return name if Path(name).exists() else name.partition("@")[0]


class NetworkEntry(BaseModel):
    """How to build a member's networks, of which there is one for each fold.

    ``familiarity`` says that the first of them can tell an unfamiliar image. One that reads the metadata, or
    embeddings of an ``embedding_width`` that were ``made_by`` another, has no ``backbone``. A ``corrected`` head has a
    term from ``adapt``, which alone knows the last ``added`` classes. With ``lora``, each fold holds only its changes
    to the backbone.
    """

    model_config = ConfigDict(frozen=True)

    backbone: FolderName | None
    frozen: bool
    hidden: Annotated[int, Field(ge=0, le=2**20)]
    views: Annotated[int, Field(ge=1, le=MOST_VIEWS)]
    folds: PositiveInt
    output: Output = "linear"
    familiarity: bool = False
    input: str = IMAGE
    corrected: bool = False
    added: NonNegativeInt = 0
    embedding_width: NonNegativeInt = 0
    made_by: str = ""
    lora: bool = False

    @property
    def kind(self) -> InputKind:
        return InputKind(self.embedding_width, self.made_by)
