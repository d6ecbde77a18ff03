"""What a backbone and a network are, apart from their weights. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from dermtail.data.cases.schema import IMAGE
from dermtail.data.images.preprocessing import Colour, Framing, Preprocessing

SPEC_FILE, ORIGIN_FILE = "backbone.json", "origin.json"
HEAD_FILE, MEANS_FILE, OOD_FILE = "head.safetensors", "class_means.safetensors", "familiarity.safetensors"
OOD_STATISTICS, OOD_REFERENCE = "statistics", "reference"
"""The optional parts of that file, which begin their tensors' names."""

LARGEST_SIZE, MOST_VIEWS = 2048, 8

FolderName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]
Summary = Literal["mean", "centre", "spread"]
Output = Literal["linear", "cosine", "scaled", "nearest-mean"]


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


@dataclass(frozen=True)
class BackboneRequest:
    """``name`` is timm's, a Hub model's, a folder's or a registered module's.

    ``weights`` is ``pretrained``, ``random`` or a file, whose keys may begin with ``weights_prefix``. With no ``size``,
    the backbone's own is taken. With no ``layers``, ``spaced_layers`` evenly spaced blocks are read.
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

    def preprocessing(self, own_size: int) -> Preprocessing:
        return Preprocessing(self.size or own_size, self.colour, self.framing)


@dataclass(frozen=True)
class Origin:
    """Where a backbone's first weights came from, with their publisher's licence and Hub commit if they are known."""

    weights: Literal["pretrained", "random", "file", "module"]
    licence: str | None = None
    revision: str | None = None


def unpinned(name: str) -> str:
    """A backbone's name without any ``@revision``. A folder's name may hold an @ of its own."""
    return name if Path(name).exists() else name.partition("@")[0]


class NetworkEntry(BaseModel):
    """How to build a member's networks, of which there is one for each fold.

    ``familiarity`` says that the first of them can tell an unfamiliar image. One that reads the metadata, or
    embeddings of an ``embedding_width``, has no ``backbone``. A ``corrected`` head has a term from ``adapt``, which
    alone knows the last ``added`` classes.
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
