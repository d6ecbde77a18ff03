"""What a backbone is, apart from its weights."""

from dataclasses import dataclass
from typing import Literal

from dermtail.data.images.preprocessing import Colour, Framing, Preprocessing

Summary = Literal["mean", "centre", "spread"]
Output = Literal["linear", "cosine", "scaled", "nearest-mean"]


@dataclass(frozen=True)
class BackboneSpec:
    """``mean`` and ``std`` are for pixels in [0, 1]. ``layers`` counts blocks from 1; none means the final output."""

    library: Literal["timm", "transformers"]
    name: str
    preprocessing: Preprocessing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    layers: tuple[int, ...]
    summaries: tuple[Summary, ...]


@dataclass(frozen=True)
class BackboneRequest:
    """``name`` is timm's, a Hub model's or a folder's; ``weights`` is ``pretrained``, ``random`` or a file.

    With no ``size``, the backbone's own is taken.
    """

    name: str
    weights: str
    size: int | None
    colour: Colour = "none"
    layers: tuple[int, ...] = ()
    summaries: tuple[Summary, ...] = ("mean",)
    framing: Framing = "crop"
    drop_path: float = 0.0

    def preprocessing(self, own_size: int) -> Preprocessing:
        return Preprocessing(self.size or own_size, self.colour, self.framing)


@dataclass(frozen=True)
class Origin:
    """Where a backbone's first weights came from, and the licence that their publisher states, if it is known."""

    weights: Literal["pretrained", "random", "file"]
    licence: str | None = None
