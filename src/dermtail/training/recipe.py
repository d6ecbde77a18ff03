"""Reading a recipe, and multiplying it out into members."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dermtail import notes
from dermtail.data.labels.malignant import malignant_classes, malignant_sentence
from dermtail.errors import DermtailError, listing, suggestion
from dermtail.files import StrPath
from dermtail.training.methods import METHODS
from dermtail.training.sampling import class_shares
from dermtail.training.settings import MemberSettings, RunSettings

GRID_KEYS = ("backbone", "method", "distribution", "subset", "seed")
"""A list under one of these keys makes one member for each value."""

_FOLDER = Path(__file__).parent.parent / "recipes"
_LIST_KEYS = ("layers", "summaries", "malignant", "split_shares")
_KEYS = (*RunSettings.model_fields, *MemberSettings.model_fields)

Settings = TypeVar("Settings", bound=BaseModel)


@dataclass(frozen=True)
class Recipe:
    name: str
    run: RunSettings
    members: dict[str, MemberSettings]

    def with_cost(self, name: str) -> "Recipe":
        return replace(self, run=self.run.model_copy(update={"cost": name}))

    def to_dict(self) -> dict[str, Any]:
        members = {name: member.model_dump(mode="json") for name, member in self.members.items()}
        return {"name": self.name, **self.run.model_dump(mode="json"), "members": members}


def recipe_names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def load_recipe(recipe: StrPath, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A member takes each key from ``overrides``, else from its ``[[members]]`` block, else from the top."""
    overrides = dict(overrides or {})
    _check_keys(overrides, _KEYS, "--set")
    shared = _read(recipe)
    blocks = shared.pop("members", [{}])
    source = f"The recipe {recipe} with --set" if overrides else f"The recipe {recipe}"
    run = validated(RunSettings, shared | overrides, source)
    members: dict[MemberSettings, None] = {}
    for block in blocks:
        merged = _layered(_layered(shared, block), overrides)
        axes = {key: merged[key] for key in GRID_KEYS if isinstance(merged.get(key), list | tuple)}
        for values in product(*axes.values()):
            member = validated(MemberSettings, merged | dict(zip(axes, values, strict=True)), source)
            if member.method not in METHODS:
                raise DermtailError(f"{source}: no method '{member.method}'. {suggestion(member.method, METHODS)}")
            if (member.frozen or not member.reads_images) and METHODS[member.method].needs_images:
                raise DermtailError(
                    f"{source}: the method '{member.method}' edits images, so it can't run on frozen features. "
                    "Choose another method, or a recipe that fine-tunes, such as 'standard'."
                )
            members[member] = None
    if not members:
        raise DermtailError(f"{source} has no members, because a list in it is empty. Give the list a value.")
    return Recipe(Path(recipe).stem, run, dict(zip(_names(list(members)), members, strict=True)))


def for_classes(recipe: Recipe, classes: tuple[str, ...]) -> Recipe:
    """The recipe without the members whose class distribution these classes don't allow."""
    for member in recipe.members.values():
        cancers = malignant_classes(classes, member.malignant)
        if member.distribution > 2:
            notes.remark(f"Dist-3 and Dist-4 weigh the cancers. {malignant_sentence(classes, cancers)}", public=True)
    members = {name: member for name, member in recipe.members.items() if class_shares(member, classes) is not None}
    if left_out := [name for name in recipe.members if name not in members]:
        text = (
            f"Dist-3 and Dist-4 need both malignant and benign classes, which leaves out {listing(left_out)}. "
            "Name the malignant ones with --malignant."
        )
        if not members:
            raise DermtailError(text)
        notes.remark(text, public=True)
    return replace(recipe, members=members)


def parse_override(text: str) -> tuple[str, Any]:
    """``KEY=VALUE`` as typed after ``--set``. Lists need no brackets or quotes, and pydantic reads the numbers."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise DermtailError(f"--set {text}: write it as KEY=VALUE, such as epochs=10.")
    key = key.replace("-", "_")
    if key in GRID_KEYS + _LIST_KEYS:
        return key, [word for item in value.strip("[]").split(",") if (word := item.strip(" '\""))]
    return key, value.strip("'\"")


def _read(recipe: StrPath) -> dict[str, Any]:
    file = _FOLDER / f"{recipe}.toml" if recipe in recipe_names() else Path(recipe)
    if not file.is_file():
        raise DermtailError(f"There is no recipe or file '{recipe}'. {suggestion(str(recipe), recipe_names())}")
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DermtailError(f"{file} is not a TOML file in UTF-8: {error}. Correct it.") from error
    _check_keys(table, (*_KEYS, "extends", "members"), file)
    blocks = table.get("members", [])
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise DermtailError(f"{file}: write each member as a block that starts with [[members]].")
    for block in blocks:
        if misplaced := [key for key in block if key in RunSettings.model_fields]:
            raise DermtailError(f"{file}: all members share '{misplaced[0]}'. Move it above the first [[members]].")
        _check_keys(block, tuple(MemberSettings.model_fields), file)
    if (base := table.pop("extends", None)) is None:
        return table
    if base not in recipe_names():
        raise DermtailError(f"{file} extends '{base}', which is no recipe. {suggestion(str(base), recipe_names())}")
    inherited = _read(base)
    # What the user writes at the top outranks the inherited blocks too.
    layered = (_layered(block, table) for block in inherited.get("members", [{}]))
    kept = [{key: block[key] for key in block if key not in table} for block in layered]
    return _layered(inherited | {"members": kept}, table)


def _layered(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that count one backbone's blocks are not handed on to another, which is read at as many places."""
    if "backbone" in below and above.get("backbone", below["backbone"]) not in (below["backbone"], [below["backbone"]]):
        if isinstance(layers := below.get("layers"), list) and len(layers) > 1:
            below = {**below, "spaced_layers": len(layers)}
        below = {key: value for key, value in below.items() if key not in ("layers", "layer_decay")}
    if above.get("weights") == "random" and "head_epochs" in below:  # Nothing pretrained is there to be kept.
        below = {key: value for key, value in below.items() if key not in ("head_epochs", "top_blocks")}
    replaced = ("layers", "spaced_layers") if above.keys() & {"layers", "spaced_layers"} else ()
    return {key: value for key, value in below.items() if key not in replaced} | dict(above)


def _check_keys(table: Mapping[str, Any], known: Sequence[str], source: object) -> None:
    for key in table:
        if key not in known:
            raise DermtailError(f"{source}: '{key}' is not a recipe key. {suggestion(key, known)}")


def validated(kind: type[Settings], table: Mapping[str, Any], source: str) -> Settings:
    try:
        return kind.model_validate({key: value for key, value in table.items() if key in kind.model_fields})
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        given = f" is {table[key]!r}" if key in table else ""
        raise DermtailError(f"{source}: '{key}'{given}. {fault['msg']}.") from error


def _names(members: Sequence[MemberSettings]) -> list[str]:
    """The method, and whatever else varies among the members."""

    def varies(key: str) -> bool:
        return len({getattr(member, key) for member in members}) > 1

    names: list[str] = []
    for member in members:
        parts = [member.method]
        if varies("backbone"):
            parts.insert(0, re.sub(r"[^a-z0-9]+", "-", Path(member.backbone).name.lower()))
        if member.input:
            parts.insert(0, re.sub(r"[^a-z0-9]+", "-", member.input.lower()).strip("-") or "input")
        if member.all_modalities:
            parts.append("shared")
        if member.distribution > 1:
            parts.append(f"dist{member.distribution}")
        if member.subset < 1:
            parts.append(f"sub{round(100 * member.subset)}")
        if varies("seed"):
            parts.append(f"seed{member.seed}")
        name = stem = "-".join(parts)
        repeat = 1
        while name in names:
            repeat += 1
            name = f"{stem}-{repeat}"
        names.append(name)
    return names
