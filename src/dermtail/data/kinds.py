"""What stands for an image: its pixels, or an embedding that some backbone made of it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dermtail import notes
from dermtail.data.images.decoding import ImageInput
from dermtail.errors import DermtailError

LEARNT = ", tuned on some of these images"
"""It ends the ``made_by`` of embeddings that may hold their images' labels."""


@dataclass(frozen=True)
class InputKind:
    """Pictures have no ``width``. ``made_by`` names the backbone and settings behind embeddings, if that is known."""

    width: int = 0
    made_by: str = ""

    @staticmethod
    def of(images: Iterable[ImageInput], made_by: Iterable[str] = ()) -> "InputKind":
        """An array of one dimension is an embedding."""
        widths = {len(each) if isinstance(each, np.ndarray) and each.ndim == 1 else 0 for each in images}
        makers = {maker.removesuffix(LEARNT): maker for maker in sorted(set(made_by) - {""})}
        kinds = [InputKind(width, maker) for width in sorted(widths) for maker in makers.values() or [""]]
        if len(kinds) > 1:
            raise DermtailError(f"The inputs are {' and '.join(map(str, kinds))}. Give one kind, from one backbone.")
        return kinds[0] if kinds else PICTURES

    @property
    def has_pixels(self) -> bool:
        return not self.width

    def __str__(self) -> str:
        if self.has_pixels:
            return "images"
        return f"embeddings of {self.width:,} numbers" + (f" from {self.made_by}" if self.made_by else "")

    def suits(self, other: "InputKind") -> bool:
        makers = {each.made_by.removesuffix(LEARNT) for each in (self, other)}
        return self.width == other.width and len(makers - {""}) < 2

    def require(self, given: "InputKind", model: object) -> None:
        """Refuse other inputs than a ``model`` of this kind was trained on."""
        remedy = "Give the images." if self.has_pixels else "Give embeddings from the same backbone and settings."
        if not self.suits(given):
            raise DermtailError(f"{model} was trained on {self}, and was given {given}. {remedy}")
        if not self.has_pixels and not (self.made_by and given.made_by):
            notes.warn(
                "dermtail can't check that these embeddings were made as the model's were: only `dermtail embed` "
                "records that. Those of another backbone or other settings give wrong answers.",
                public=True,
            )


PICTURES = InputKind()
