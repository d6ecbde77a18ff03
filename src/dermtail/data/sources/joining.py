"""Joining the sources' labels. Classes match by name, and so do patients and lesions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.metadata import trait_heading
from dermtail.data.linking import linked, mixed_groups
from dermtail.data.names import check_class_count, name_key
from dermtail.data.sources.file import Source
from dermtail.errors import counted, listing


def join_labels(sources: Sequence[Source], parts: Sequence[Labels]) -> Labels:
    """The rows of each source in turn. A class is spelled as in the first source that has it."""
    spellings = {name_key(name): name for part in parts[::-1] for name in part.classes}
    check_class_count(len(spellings), "The sources")
    classes = tuple(spellings[key] for key in sorted(spellings))
    pairs = list(zip(sources, parts, strict=True))
    return Labels(
        ids=tuple(source.qualified(image) for source, part in pairs for image in part.ids),
        classes=classes,
        targets=np.concatenate([part.in_classes(classes, "The sources").targets for part in parts]),
        groups=_groups(sources, parts),
        unit=_unit(sources, parts),
        lesions=_joined(parts, "lesions", apart=True),
        copies=_joined(parts, "copies", apart=True),
        parts=_joined(parts, "parts"),
        malignant=_joined(parts, "malignant"),
        traits=_traits(parts),
        left_out=tuple(source.qualified(image) for source, part in pairs for image in part.left_out),
        excluded=tuple((f"{why} ({source.name})", n) for source, part in pairs for why, n in part.excluded),
        sources=np.repeat(np.array([source.name for source in sources], dtype=object), [len(part) for part in parts]),
    )


def remark_on_shared_pictures(labels: Labels) -> None:
    numbers = labels.source_numbers()
    if labels.sources is None or numbers is None:
        return
    if shared := mixed_groups(labels.pictures(), numbers):
        names = sorted(set(labels.sources[np.concatenate(shared)]))
        subject = counted(len(shared), "picture is", "pictures are")
        notes.remark(
            f"{subject} in more than one source ({listing(names)}). Each counts in every source "
            "that has it, and its copies stay on one side of a split.",
            public=True,
        )


def _joined(parts: Sequence[Labels], field: str, apart: bool = False) -> Ints | None:
    """An optional field, with -1 where a source lacks it; or numbers that are kept ``apart``, one for each such row."""
    given = [getattr(part, field) for part in parts]
    if all(own is None for own in given):
        return None
    fillers = (np.arange(len(part)) if apart else np.full(len(part), -1) for part in parts)
    numbers = [filler if own is None else own for own, filler in zip(given, fillers, strict=True)]
    return np.concatenate(_apart(numbers) if apart else numbers)


def _apart(numbers: Sequence[Ints]) -> list[Ints]:
    """Renumbered, so that no two sources share a number."""
    starts = np.cumsum([0, *(own.max() + 1 for own in numbers[:-1])])
    return [own + start for own, start in zip(numbers, starts, strict=True)]


def _groups(sources: Sequence[Source], parts: Sequence[Labels]) -> Ints:
    """An id that two sources have is one patient or lesion, unless one of them has ``own_ids``."""
    numbers, ties = _apart([part.groups for part in parts]), []
    named = [_named_groups(part, own) for part, own in zip(parts, numbers, strict=True)]
    for (a, ours), (b, theirs) in combinations(zip(sources, named, strict=True), 2):
        declared = any(name_key(one.same_patients_as or "") == name_key(two.name) for one, two in ((a, b), (b, a)))
        if (common := ours.keys() & theirs.keys()) and (declared or not (a.own_ids or b.own_ids)):
            ties += [(ours[name], theirs[name]) for name in common]
            (notes.remark if declared else notes.warn)(
                f"{a.name} and {b.name} share {len(common):,} patient or lesion ids, each of which stays on one side "
                "of a split. If they mean different people, add own_ids = true to the block of either.",
                public=True,
            )
    groups = np.concatenate(numbers)
    return linked(np.array(ties, dtype=np.int64).reshape(-1, 2), groups.max() + 1)[groups]


def _named_groups(part: Labels, groups: Ints) -> dict[tuple[bool, str], int]:
    """The group of each id, with whether it is a lesion's. A number that recurs between patients names no lesion."""
    found = defaultdict(set)
    for of_lesion, names in ((part.unit == "lesion", part.group_names), (True, part.lesion_names)):
        for name, group in zip(() if names is None else names, groups.tolist(), strict=False):
            found[of_lesion, name].add(group)
    return {key: min(own) for key, own in found.items() if key[1] and len(own) == 1}


def _unit(sources: Sequence[Source], parts: Sequence[Labels]) -> str:
    """The narrowest of the sources' units. Each source still keeps its own together."""
    units = {source.name: part.unit for source, part in zip(sources, parts, strict=True)}
    unit = next((unit for unit in ("lesion", "group", "patient") if unit in units.values()), "image")
    if len(set(units.values())) > 1:
        each = listing((f"{name} by {own}" for name, own in units.items()), 30)
        notes.remark(
            f"The sources are grouped differently: {each}. Every such group is counted as one {unit}.", public=True
        )
        if ungrouped := [name for name, own in units.items() if own == "image"]:
            notes.warn(
                f"No lesion or patient ids are known for {listing(ungrouped)}. If a lesion was photographed twice "
                "there, the scores will be too high.",
                public=True,
            )
    return unit


def _traits(parts: Sequence[Labels]) -> dict[str, NDArray[np.object_]]:
    """A source that lacks a trait has ``unknown``. Skin tones from different columns stay different traits."""
    headings: dict[str, set[str]] = defaultdict(set)
    for part in parts:
        for name in part.traits:
            headings[name].add(trait_heading(name))
    renamed = []
    for part in parts:
        own = {name if len(headings[name]) == 1 else trait_heading(name): each for name, each in part.traits.items()}
        renamed.append(replace(part, traits=own))
    traits = {}
    for name in dict.fromkeys(name for part in renamed for name in part.traits):
        levels = [level for part in renamed for level in part.traits.get(name, ["unknown"] * len(part))]
        spellings: dict[str, str] = {}
        traits[name] = np.array(
            [spellings.setdefault(name_key(level.replace("_", " ")), level) for level in levels], dtype=object
        )
    return traits
