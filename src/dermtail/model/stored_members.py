"""Pooling the members of several model folders: which rows they can share, and copying their networks."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.images.fingerprints import FINGERPRINT_BYTES, Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.linking import linked, pairs_within
from dermtail.data.names import IdIndex, id_key, name_key, positions
from dermtail.data.split import PARTS, Split
from dermtail.errors import DermtailError, listing
from dermtail.model.integrity import open_whole
from dermtail.model.manifest import Layout, Manifest, damaged
from dermtail.model.seen import Seen, read_seen
from dermtail.networks.spec import NetworkEntry
from dermtail.predictions.members import aligned
from dermtail.predictions.reading import read_predictions
from dermtail.predictions.stack import Stack, by_fold

TO_ADAPT = "To fit a model to new labelled images, use `dermtail adapt MODEL IMAGES --labels TABLE --out NEW`."

_UNITS = ("image", "group", "lesion", "patient")  # From the narrowest to the widest.
_TRAIN, _VAL, _TEST = range(len(PARTS))


@dataclass(frozen=True)
class StoredMember:
    """A member, in the model folder that it comes from."""

    layout: Layout
    manifest: Manifest
    name: str

    @property
    def entry(self) -> NetworkEntry:
        return self.manifest.members[self.name]


def open_models(roots: Sequence[Path]) -> dict[str, StoredMember]:
    """Every member under a new name, which starts with its model's if there are several."""
    manifests = {root: open_whole(root) for root in dict.fromkeys(root.resolve() for root in roots)}
    first, classes = next((root, manifest.classes) for root, manifest in manifests.items())
    stored: dict[str, StoredMember] = {}
    for number, (root, manifest) in enumerate(manifests.items(), 1):
        if manifest.tables:
            raise DermtailError(
                f"{root} was fused from tables and has no networks. Give those tables instead. {TO_ADAPT}"
            )
        if manifest.adaptation:
            raise DermtailError(f"{root} was adapted to a clinic. Fuse the models as they were, and adapt the result.")
        if manifest.embedding_width:
            raise DermtailError(f"{root} was trained on embeddings. Give its table, {Layout(root).val}, as a member.")
        if not manifest.cases.is_plain:
            raise DermtailError(
                f"{root} takes lesions, modalities or metadata, and such model folders can't be fused. Put all the "
                f"members in one recipe, and train that. {TO_ADAPT}"
            )
        if set(map(name_key, manifest.classes)) != set(map(name_key, classes)):
            raise DermtailError(
                f"{root} has the classes {listing(manifest.classes)}, and {first} has {listing(classes)}. "
                "Only models with the same classes can be fused."
            )
        prefix = re.sub(r"[^a-z0-9]+", "-", root.name.lower()).strip("-") or "model"
        while any(f"{prefix}-{name}" in stored for name in manifest.members):
            prefix += f"-{number}"
        for name in manifest.members:
            stored[f"{prefix}-{name}" if len(manifests) > 1 else name] = StoredMember(Layout(root), manifest, name)
    return stored


def merge_seen(stored: dict[str, StoredMember], truth: Labels | None) -> Seen:
    """Every image that any model has seen. It is ``val`` only if every model held its whole lesion out together, and
    ``test`` only if no model used its lesion for anything else; the rest are ``train``."""
    classes = next(iter(stored.values())).manifest.classes
    seens = {root: read_seen(root, classes) for root in dict.fromkeys(each.layout.root for each in stored.values())}
    rows: dict[tuple[str, ...], int] = {}
    places = [
        np.array([rows.setdefault(id_key(i), len(rows)) for i in seen.split.labels.ids]) for seen in seens.values()
    ]
    ids, hashes, targets = np.empty(len(rows), object), np.full(len(rows), "", object), np.full(len(rows), -1)
    perceptual = np.zeros((len(rows), FINGERPRINT_BYTES), np.uint8)
    sources = np.full(len(rows), "", object)
    for (root, seen), at in zip(seens.items(), places, strict=True):
        own = seen.split.labels
        if own.sources is not None:
            sources[at] = own.sources
        if len(clash := np.flatnonzero((targets[at] >= 0) & (targets[at] != own.targets))):
            raise DermtailError(
                f"{root} labels '{own.ids[clash[0]]}' otherwise than another model. Train on one table."
            )
        ids[at], hashes[at], perceptual[at], targets[at] = (
            own.ids,
            seen.fingerprints.hashes,
            seen.fingerprints.perceptual,
            own.targets,
        )
    links = [(at, seen.split.labels.groups) for seen, at in zip(seens.values(), places, strict=True)]
    fingerprints = Fingerprints(tuple(hashes), perceptual)
    links.append((np.arange(len(rows)), linked(fingerprints.copies(), len(rows))))
    units = [seen.split.labels.unit for seen in seens.values()]
    if truth is not None:
        found = np.array([-1 if at is None else at for at in map(IdIndex(truth.ids, "The truth").find, ids)])
        known = np.flatnonzero(found >= 0)
        if len(twice := pairs_within(found[known])):
            raise DermtailError(
                f"One row of the truth could mean both {listing(ids[known[twice[0]]])}. Write its ids as the models "
                "do, or give their SOURCES.toml."
            )
        targets[known] = truth.take(found[known]).in_classes(classes, "The model").targets
        links.append((known, truth.groups[found[known]]))
        units.append(truth.unit)
    groups = linked(np.concatenate([at[pairs_within(numbers)] for at, numbers in links]), len(rows))
    uses = np.stack([_uses(seen, at, groups) for seen, at in zip(seens.values(), places, strict=True)])
    held_out, tested = (uses > 0).all(axis=0), (uses < 0).all(axis=0)
    folds = np.zeros(len(rows), dtype=int)
    folds[held_out] = np.unique(uses[:, held_out], axis=1, return_inverse=True)[1].ravel() + 1
    labels = Labels(
        tuple(ids), classes, targets, groups, max(units, key=_UNITS.index), sources=sources if all(sources) else None
    )
    return Seen(Split(labels, np.select([held_out, tested], [_VAL, _TEST], _TRAIN)), folds, fingerprints)


def read_stack(stored: dict[str, StoredMember], labels: Labels, test: bool) -> Stack:
    """The members' stored predictions for held-out rows, or for test rows fold by fold."""

    def read(file: Path) -> Floats:
        return aligned(read_predictions(file), labels.ids, labels.classes, file)

    members = [
        [read(member.layout.test(member.name, fold)) for fold in range(member.entry.folds)]
        if test
        else [read(member.layout.held_out(member.name))]
        for member in stored.values()
    ]
    return Stack(labels, list(stored), by_fold(members))


def copy_networks(stored: dict[str, StoredMember], classes: tuple[str, ...], root: Path) -> None:
    """Copy the members into the folder ``root``, with each head's outputs in the order of ``classes``."""
    layout = Layout(root)
    for name, member in stored.items():
        order = np.array(positions(classes, member.manifest.classes))
        try:
            assert member.entry.backbone is not None
            if not (backbone := layout.backbone(member.entry.backbone)).exists():
                shutil.copytree(member.layout.backbone(member.entry.backbone), backbone, copy_function=shutil.copyfile)
            shutil.copytree(member.layout.member(member.name), layout.member(name), copy_function=shutil.copyfile)
            for fold in range(member.entry.folds):
                head = load_file(member.layout.head(member.name, fold))
                head |= {key: head[key][order] for key in head if key.startswith("output.") and key != "output.origin"}
                save_file(head, layout.head(name, fold))
            if (means := layout.class_means(name)).exists():
                save_file({"means": load_file(means)["means"][order]}, means)
        except (FileNotFoundError, SafetensorError) as error:
            raise damaged(member.layout.root, error) from error


def _uses(seen: Seen, at: Ints, groups: Ints) -> Ints:
    """For each merged row: the fold that held out its whole group, −1 if the group was only tested, and otherwise 0."""
    used: Bools = seen.split.parts != _TEST
    lowest, highest = np.full(groups.max() + 1, np.iinfo(int).max), np.full(groups.max() + 1, -1)
    np.minimum.at(lowest, groups[at][used], seen.folds[used])
    np.maximum.at(highest, groups[at][used], seen.folds[used])
    uses = np.zeros(len(groups), dtype=int)
    uses[at] = np.select([highest[groups[at]] < 0, (lowest == highest)[groups[at]]], [-1, seen.folds], 0)
    return uses
