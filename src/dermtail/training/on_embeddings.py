"""A recipe's members as heads on a table of embeddings."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dermtail import notes
from dermtail.errors import DermtailError
from dermtail.training.recipe import Recipe
from dermtail.training.settings import EMBEDDINGS, MemberSettings

_FIXED = {
    "backbone": EMBEDDINGS,
    "weights": "pretrained",
    "frozen": True,
    "top_blocks": 0,
    "layers": (),
    "spaced_layers": 0,
    "summaries": ("mean",),
    "size": None,
    "colour": "none",
    "views": 1,
}
_LEAST_STEPS = 300


def settings_for_embeddings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides that take every backbone out of a recipe. Members that differed only in theirs become one."""
    if clashing := [key for key in _FIXED if settings.get(key, _FIXED[key]) != _FIXED[key]]:
        raise DermtailError(f"The embeddings are made already, so '{clashing[0]}' can't be set. Leave it out.")
    return {**settings, **_FIXED}


def with_enough_steps(recipe: Recipe, n_rows: int) -> Recipe:
    """A recipe's epochs suit thousands of rows of wide features. A head on fewer of either would barely move."""

    def lengthened(member: MemberSettings) -> MemberSettings:
        epochs = math.ceil(_LEAST_STEPS / max(1, n_rows // member.batch_size))
        if epochs <= member.epochs or not member.reads_images:
            return member
        notes.remark(f"The heads train for {epochs} epochs, to take {_LEAST_STEPS} steps. --set epochs=N changes that.")
        return member.model_copy(update={"epochs": epochs})

    return replace(recipe, members={name: lengthened(member) for name, member in recipe.members.items()})
