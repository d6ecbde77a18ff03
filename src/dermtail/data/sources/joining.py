"""Joining the sources' labels. Classes match by name, and ids and patients stay apart."""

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
    lesions = [np.arange(len(part)) if part.lesions is None else part.lesions for part in parts]
    return Labels(
        ids=tuple(source.qualified(image) for source, part in pairs for image in part.ids),
        classes=classes,
        targets=np.concatenate([part.in_classes(classes, "The sources").targets for part in parts]),
        groups=_groups(sources, parts),
        unit=_unit(sources, parts),
        lesions=_apart(lesions) if any(part.lesions is not None for part in parts) else None,
        traits=_traits(parts),
        left_out=tuple(source.qualified(image) for source, part in pairs for image in part.left_out),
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
            "that has it, and its copies stay on one side of a split."
        )


def _apart(numbers: Sequence[Ints]) -> Ints:
    """One numbering, in which no two sources share a number."""
    starts = np.cumsum([0, *(own.max() + 1 for own in numbers[:-1])])
    return np.concatenate([own + start for own, start in zip(numbers, starts, strict=True)])


def _groups(sources: Sequence[Source], parts: Sequence[Labels]) -> Ints:
    """Two sources mean one patient by one id only if they share a table, or the file says so."""
    groups = _apart([part.groups for part in parts])
    named: list[dict[str, int]] = []
    for part, own in zip(parts, np.split(groups, np.cumsum([len(part) for part in parts])[:-1]), strict=True):
        names = [""] * len(part) if part.group_names is None else part.group_names.tolist()
        named.append({name: group for name, group in zip(names, own.tolist(), strict=True) if name})
    pairs = list(combinations(range(len(sources)), 2))
    related = [(a, b) for a, b in pairs if _know_the_same_patients(sources[a], sources[b])]
    families = linked(np.array(related, dtype=np.int64).reshape(-1, 2), len(sources))
    ties = []
    for a, b in pairs:
        common = named[a].keys() & named[b].keys() if parts[a].unit == parts[b].unit else set()
        both, unit = f"{sources[a].name} and {sources[b].name}", parts[a].unit
        if families[a] != families[b]:
            if common:
                notes.warn(
                    f"{len(common):,} {unit} ids occur in both {both}, and are taken for different {unit}s. If they "
                    f'are the same, add same_patients_as = "{sources[a].name}" to the block of {sources[b].name}.'
                )
        elif parts[a].unit != parts[b].unit:
            notes.warn(f"{both} are grouped by {unit} and by {parts[b].unit}, so no {unit} that they share is found.")
        else:
            subject = counted(len(common), unit, f"{unit}s")
            notes.remark(f"{both} share {subject}, each of which stays on one side of a split.")
            ties += [(named[a][name], named[b][name]) for name in sorted(common)]
    return linked(np.array(ties, dtype=np.int64).reshape(-1, 2), groups.max() + 1)[groups]


def _know_the_same_patients(a: Source, b: Source) -> bool:
    if name_key(a.same_patients_as or "") == name_key(b.name) or name_key(b.same_patients_as or "") == name_key(a.name):
        return True
    ours, theirs = ({path.resolve() for path in each.tables or [each.images]} for each in (a, b))
    return not ours.isdisjoint(theirs)


def _unit(sources: Sequence[Source], parts: Sequence[Labels]) -> str:
    """The narrowest of the sources' units. Each source still keeps its own together."""
    units = {source.name: part.unit for source, part in zip(sources, parts, strict=True)}
    unit = next((unit for unit in ("lesion", "group", "patient") if unit in units.values()), "image")
    if len(set(units.values())) > 1:
        each = listing((f"{name} by {own}" for name, own in units.items()), 30)
        notes.remark(f"The sources are grouped differently: {each}. Every such group is counted as one {unit}.")
        if ungrouped := [name for name, own in units.items() if own == "image"]:
            notes.warn(
                f"No lesion or patient ids are known for {listing(ungrouped)}. If a lesion was photographed twice "
                "there, the scores will be too high."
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
        traits[name] = np.array([spellings.setdefault(name_key(level), level) for level in levels], dtype=object)
    return traits
