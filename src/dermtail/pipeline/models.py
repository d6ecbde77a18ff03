"""``dermtail models``."""

import json
from dataclasses import dataclass

from dermtail.files import size_of
from dermtail.model.layout import ABOUT, CARD
from dermtail.model.manifest import read_manifest
from dermtail.model.places import READY_MADE, ready_made_names


@dataclass(frozen=True)
class ReadyMade:
    """A model that comes with the package.

    Attributes:
        name: What to give in place of a model folder.
        inputs: What it predicts from.
        classes: The diagnoses that it knows.
        size: Its bytes in the package.
        download: The bytes of its backbone, which come from the Hugging Face Hub on first use.
        licence: That of its weights.
        scores: Sentences with its figures, those from other clinics first.
        card: The path of its model card.
    """

    name: str
    inputs: str
    classes: tuple[str, ...]
    size: int
    download: int
    licence: str
    scores: list[str]
    card: str


def models() -> list[ReadyMade]:
    """List the ready-made models. Nothing is downloaded.

    Returns:
        One entry for each model.

    Raises:
        DermtailError: A model's files are damaged.

    Example:
        ```python
        print([model.name for model in dermtail.models()])
        ```
    """
    return [
        ReadyMade(
            name=folder.name,
            classes=read_manifest(folder).classes,
            size=size_of(folder),
            card=str(folder / CARD),
            **json.loads((folder / ABOUT).read_bytes()),
        )
        for folder in (READY_MADE / name for name in ready_made_names())
    ]
