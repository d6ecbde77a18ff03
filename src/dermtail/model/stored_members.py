"""Pooling the members of several model folders: which rows they can share, and their networks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from dermtail.checksums import Verified
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.coding import MetadataCoding, level
from dermtail.data.cases.schema import IMAGE, CaseSchema
from dermtail.data.images.fingerprints import FINGERPRINT_BYTES, Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.metadata import kind_of
from dermtail.data.linking import linked, pairs_within
from dermtail.data.names import IdIndex, id_key, name_key, positions
from dermtail.data.seen import Seen
from dermtail.data.split import PARTS, Split
from dermtail.errors import DermtailError, listing
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import backbone_folder, fold_test_table, held_out_table, member_folder
from dermtail.model.manifest import FORMAT, Manifest, refusing_damage
from dermtail.networks.spec import HEAD_FILE, MEANS_FILE, METADATA_FILE, MetadataSpec, NetworkEntry
from dermtail.predictions.members import aligned
from dermtail.predictions.stack import Stack, by_fold

TO_ADAPT = "To fit a model to new labelled images, use `dermtail adapt MODEL IMAGES --labels TABLE --out NEW`."

_FUSING = "Fusing"
_UNITS = ("image", "group", "lesion", "patient")  # From the narrowest to the widest.
_TRAIN, _VAL, _TEST = range(len(PARTS))


@dataclass(frozen=True)
class StoredMember:
    """A member, and its folder's ``name`` in the model that it comes from."""

    model: ModelFolder
    name: str

    @property
    def entry(self) -> NetworkEntry | None:
        """``None`` for a table."""
        return self.model.manifest.members.get(self.name)


def members_of(models: Sequence[ModelFolder]) -> dict[str, StoredMember]:
    """A network gets a new name, which starts with its model's if there are several. A table keeps its own."""
    stored: dict[str, StoredMember] = {}
    for number, model in enumerate(models, 1):
        manifest = model.manifest
        _check_alike(model, models[0])
        if twice := [name for name in manifest.tables if name in stored]:
            raise DermtailError(
                f"Several of the models read a table named {listing(twice)}. Fuse the tables themselves."
            )
        prefix = re.sub(r"[^a-z0-9]+", "-", model.name.lower()).strip("-") or "model"
        while any(f"{prefix}-{name}" in stored for name in manifest.members):
            prefix += f"-{number}"
        names = manifest.tables or [f"{prefix}-{name}" if len(models) > 1 else name for name in manifest.members]
        stored |= {name: StoredMember(model, key) for name, key in zip(names, manifest.member_keys(), strict=True)}
    return stored


def _check_alike(model: ModelFolder, first: ModelFolder) -> None:
    """One model must be able to predict every member from the same inputs."""
    own, theirs = model.manifest, first.manifest
    if set(map(name_key, own.classes)) != set(map(name_key, theirs.classes)):
        raise DermtailError(
            f"{model.path} has the classes {listing(own.classes)}, and {first.path} has {listing(theirs.classes)}. "
            "Only models with the same classes can be fused."
        )

    def takes(manifest: Manifest) -> str:
        if manifest.tables:
            renames = listing(f"{old}={new}" for old, new in sorted(manifest.class_map.items()))
            return "tables of predictions" + (f", under --map {renames}" if renames else "")
        inputs = manifest.cases.describe().replace("images", str(manifest.kind), 1)
        return f"one {manifest.cases.per} a case, with {inputs}"

    if takes(own) != takes(theirs):
        raise DermtailError(
            f"{model.path} takes {takes(own)}; {first.path} takes {takes(theirs)}. Only models with the same inputs "
            "can be fused. Fuse their tables of predictions instead."
        )


def merged_schema(models: Sequence[ModelFolder]) -> CaseSchema:
    """The first model's, with every category that any of them knows."""
    schema, fields = models[0].manifest.cases, []
    for alike in zip(*(model.manifest.cases.metadata.fields for model in models), strict=True):
        if len({bool(each.categories) for each in alike}) > 1:
            raise DermtailError(f"One model takes '{alike[0].name}' as a number, and another as categories.")
        names = {level(name, kind_of(alike[0].column)): name for each in alike for name in each.categories}
        fields.append(replace(alike[0], categories=tuple(names.values())))
    return replace(schema, metadata=MetadataCoding(tuple(fields)))


def merge_seen(models: Sequence[ModelFolder], truth: Labels | None) -> Seen:
    """Every image that any model has seen. It is ``val`` only if every model held its whole lesion out together, and
    ``test`` only if no model used its lesion for anything else; the rest are ``train``."""
    classes = models[0].classes
    seens = [model.required_seen(_FUSING) for model in models]
    rows: dict[tuple[str, ...], int] = {}
    places = [np.array([rows.setdefault(id_key(i), len(rows)) for i in seen.split.labels.ids]) for seen in seens]
    ids, hashes, targets = np.empty(len(rows), object), np.full(len(rows), "", object), np.full(len(rows), -1)
    perceptual = np.zeros((len(rows), FINGERPRINT_BYTES), np.uint8)
    sources, lesions, files, foreign = np.full((4, len(rows)), "", object)
    clashes = np.zeros(len(rows), bool)
    for model, seen, at in zip(models, seens, places, strict=True):
        own = seen.split.labels.in_classes(classes, model.path)
        lesions[at], files[at] = seen.lesions or "", seen.files or files[at]
        if own.foreign is not None:
            foreign[at] = own.foreign
        if own.sources is not None:
            sources[at] = own.sources
        clashes[at] |= (targets[at] >= 0) & (targets[at] != own.targets)
        ids[at], hashes[at], perceptual[at], targets[at] = (
            own.ids,
            seen.fingerprints.hashes,
            seen.fingerprints.perceptual,
            own.targets,
        )
    links = [(at, seen.split.labels.groups) for seen, at in zip(seens, places, strict=True)]
    fingerprints = Fingerprints(tuple(hashes), perceptual)
    if len(hashed := np.flatnonzero(hashes != "")):
        links.append((hashed, linked(fingerprints.take(hashed).copies(), len(hashed))))
    units = [seen.split.labels.unit for seen in seens]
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
    uses = np.stack([_uses(seen, at, groups) for seen, at in zip(seens, places, strict=True)])
    held_out, tested = (uses > 0).all(axis=0), (uses < 0).all(axis=0)
    if len(disputed := np.flatnonzero(clashes & (held_out | tested))):
        raise DermtailError(f"The models have different labels for '{ids[disputed[0]]}'. Train them on one table.")
    folds = np.zeros(len(rows), dtype=int)
    folds[held_out] = np.unique(uses[:, held_out], axis=1, return_inverse=True)[1].ravel() + 1
    labels = Labels(
        tuple(ids),
        classes,
        targets,
        groups,
        max(units, key=_UNITS.index),
        sources=sources if all(sources) else None,
        foreign=foreign if any(foreign) else None,
    )
    split = Split(labels, np.select([held_out, tested], [_VAL, _TEST], _TRAIN))
    return Seen(split, folds, fingerprints, tuple(lesions) if all(lesions) else None, tuple(files))


def read_stack(stored: dict[str, StoredMember], labels: Labels, test: bool) -> Stack:
    """The members' stored predictions for validation rows, or for test rows fold by fold. A row may lack an input."""

    def read(member: StoredMember, file: Path) -> Floats:
        found = np.full((len(labels), len(labels.classes)), np.nan)
        if len(member.model.manifest.cases.inputs) == 1:
            return aligned(member.model.predictions(file, _FUSING), labels.ids, labels.classes, file)
        if file.as_posix() in member.model.manifest.records or member.model.manifest.format < FORMAT:
            table = member.model.predictions(file, _FUSING)
            rows = np.flatnonzero(np.isin(labels.ids, table.ids))
            found[rows] = aligned(table, labels.take(rows).ids, labels.classes, file)
        return found

    members = [
        [read(member, fold_test_table(member.name, fold)) for fold in range(member.entry.folds if member.entry else 1)]
        if test
        else [read(member, held_out_table(member.name))]
        for member in stored.values()
    ]
    inputs = [member.entry.input if member.entry else IMAGE for member in stored.values()]
    return Stack(labels, list(stored), by_fold(members), inputs)


def pooled_networks(
    stored: dict[str, StoredMember], classes: tuple[str, ...], schema: CaseSchema
) -> dict[Path, Verified | bytes]:
    """Each file under its path in the new model, with the heads' outputs in the order of ``classes``."""
    networks: dict[Path, Verified | bytes] = {}
    for name, member in stored.items():
        if (entry := member.entry) is None:
            continue
        files, order = member.model.files, np.array(positions(classes, member.model.classes))
        if entry.backbone:
            backbone = backbone_folder(entry.backbone)
            networks |= {backbone / path: files / backbone / path for path in (files / backbone).files()}
        is_reordered = (order != np.arange(len(order))).any()
        if is_reordered and entry.added:
            raise DermtailError(
                f"{member.model.path} has classes that adapting added, and another order. Name it first."
            )
        for path in (own := files / member_folder(member.name)).files():
            content: Verified | bytes = own / path
            with refusing_damage(member.model.path):
                if path.name in (HEAD_FILE, MEANS_FILE) and is_reordered:
                    content = _reordered(own / path, order)
                elif path.name == METADATA_FILE:
                    content = MetadataSpec.read(own / path).recoded(schema.metadata).to_bytes()
            networks[member_folder(name) / path] = content
    return networks


def _reordered(file: Verified, order: Ints) -> bytes:
    arrays = safetensors.numpy.load(file.read_bytes())
    by_class = [key for key in arrays if key.startswith(("output.", "correction.", "means")) and key != "output.origin"]
    return safetensors.numpy.save(arrays | {key: arrays[key][order] for key in by_class})


def _uses(seen: Seen, at: Ints, groups: Ints) -> Ints:
    """For each merged row: the fold that held out its whole group, −1 if the group was only tested, and otherwise 0."""
    used: Bools = seen.split.parts != _TEST
    lowest, highest = np.full(groups.max() + 1, np.iinfo(int).max), np.full(groups.max() + 1, -1)
    np.minimum.at(lowest, groups[at][used], seen.folds[used])
    np.maximum.at(highest, groups[at][used], seen.folds[used])
    uses = np.zeros(len(groups), dtype=int)
    uses[at] = np.select([highest[groups[at]] < 0, (lowest == highest)[groups[at]]], [-1, seen.folds], 0)
    return uses
