"""What a backbone is, apart from its weights."""

from dataclasses import dataclass
from typing import Literal

from dermtail.data.preprocessing import Preprocessing


@dataclass(frozen=True)
class BackboneSpec:
    """``mean`` and ``std`` are for pixels in [0, 1]. ``layers`` counts blocks from 1; none means the final output."""

    library: Literal["timm", "transformers"]
    name: str
    preprocessing: Preprocessing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    layers: tuple[int, ...]
