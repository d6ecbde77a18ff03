"""``model.json``: a model's classes, members, fusion and policy, and the checksums of its other files."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from safetensors import SafetensorError

from dermtail.checksums import Stored
from dermtail.data.cases.schema import METADATA, CaseSchema
from dermtail.data.kinds import PICTURES, InputKind
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.names import among
from dermtail.errors import ChangedError, DermtailError, UnavailableError
from dermtail.fusion.costs import Costs
from dermtail.fusion.patterns import Pattern
from dermtail.fusion.rules import Fusion
from dermtail.model.layout import MANIFEST, backbone_folder
from dermtail.networks.spec import (
    LARGEST_SIZE,
    ORIGIN_FILE,
    SPEC_FILE,
    BackboneSpec,
    FolderName,
    NetworkEntry,
    Origin,
)
from dermtail.predictions.table import Referral

FORMAT = 3
_EXPLAINERS = 6


@dataclass(frozen=True)
class AdaptationRecord:
    """The ``way`` that was chosen, and the local cases of each class."""

    way: str
    reason: str
    counts: dict[str, int]


@dataclass(frozen=True)
class Parent:
    """A model that another was made from: its folder's name, and the checksum of its ``model.json``.

    ``role`` says how, unless the other was adapted or fused from it.
    """

    name: str
    checksum: str
    role: str = ""


class Manifest(BaseModel):
    """A model has networks as its ``members``, or was fused from ``tables``; either way, in the fusion's order.

    ``class_map`` and ``dropped`` are the ``--map`` and ``--drop`` that it was made with, and ``unit`` is what its
    validation cases were grouped by. A model of several inputs has the fusion of each of their
    ``patterns``, of which ``fusion`` is the first. ``sources`` counts each source's training cases by class.
    ``referral`` has its threshold on the risk of cancer, and ``floors`` the least sensitivity of some classes.
    A model from ``adapt`` has its ``adaptation``. ``records`` has the checksums of the records' tables.
    ``on_hub`` has any files that the folder lacks, each with the ``OWNER/NAME@COMMIT`` that holds it.
    """

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    classes: tuple[str, ...]
    cases: CaseSchema = CaseSchema()
    members: dict[FolderName, NetworkEntry] = {}
    tables: tuple[str, ...] = ()
    class_map: dict[str, str] = {}
    dropped: tuple[str, ...] = ()
    unit: str = "image"
    fusion: Fusion
    patterns: tuple[Pattern, ...] = ()
    costs: Costs
    referral: Referral | None = None
    floors: dict[str, float] = {}
    precision: Literal["auto", "float32"] = "auto"
    recipe: dict[str, Any] | None = None
    malignant: tuple[str, ...] | None = None
    sources: dict[str, dict[str, int]] = {}
    adaptation: AdaptationRecord | None = None
    parents: tuple[Parent, ...] = ()
    libraries: dict[str, str]
    checksums: dict[str, str] = {}
    records: dict[str, str] = {}
    on_hub: dict[str, str] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """A model without a checksum may have been edited by hand."""
        n, size = len(self.classes), len(self.members or self.tables)
        _require(n > 1 and len(set(self.classes)) == n and self.costs.classes == self.classes, "classes")
        _require(len(self.costs.values) == n and {*map(len, self.costs.values)} == {len(self.costs.choices)}, "costs")
        _require(size > 0 and all(entry.input in self.cases.inputs for entry in self.members.values()), "members")
        _require(all(counts.keys() == set(self.classes) for counts in self.sources.values()), "sources")
        _require(self.referral is None or 0 <= self.referral.threshold <= 1, "referral's values")
        listed = map(Path, [*self.checksums, *self.records])
        _require(all(not path.is_absolute() and ".." not in path.parts for path in listed), "checksums")
        _require(bool(self.patterns) or len(self.fusion.pooling.weights) == size, "fusion's weights")
        for pattern in self.all_patterns():
            pooling, calibration = pattern.fusion.pooling, pattern.fusion.calibration
            _require(len(pooling.weights) == len(pattern.members) and max(pattern.members) < size, "fusion's weights")
            _require(all(len(each) == n for each in pooling.corrections or ()), "fusion's corrections")
            if calibration:
                is_whole = len(calibration.offsets) == len(calibration.prevalence) == n
                _require(is_whole and min(calibration.prevalence) > 0, "calibration's values")
        return self

    @property
    def warns(self) -> bool:
        """Whether the model can tell an unfamiliar image."""
        return any(entry.familiarity for entry in self.members.values())

    @property
    def kind(self) -> InputKind:
        """What stands for an image."""
        return next((entry.kind for entry in self.members.values() if entry.input != METADATA), PICTURES)

    @property
    def digest(self) -> str:
        """It covers every weight, through their checksums."""
        return _checksum(json.loads(self.model_dump_json()))

    def member_keys(self) -> list[str]:
        """The members' folders. A table's name may be any text, so it goes by its position."""
        return list(self.members) or [f"table-{number}" for number in range(1, len(self.tables) + 1)]

    def checkers(self) -> dict[str, str]:
        """For each modality, the first member that can tell an unfamiliar image, which does so for the model."""
        return {entry.input: name for name, entry in reversed(list(self.members.items())) if entry.familiarity}

    @property
    def tells_modalities(self) -> bool:
        """Whether it has several, and can tell which an image is. Their checks must read the same features."""
        checkers = [self.members[name] for name in self.checkers().values()]
        is_shared = all(each.frozen and each.backbone == checkers[0].backbone for each in checkers)
        return is_shared and len(checkers) == len(self.cases.modalities) > 1

    def cancers(self) -> tuple[str, ...]:
        """The malignant classes. A model that stores no list has its recipe's, or else those with a cancer's name."""
        if self.malignant is not None:
            return self.malignant
        members = (self.recipe or {}).get("members", {})
        named = next((member["malignant"] for member in members.values()), ())
        # The first releases wrote their own default into the recipe, whatever the classes were.
        return malignant_classes(self.classes, named if all(among(named, self.classes)) else ())

    def all_patterns(self) -> tuple[Pattern, ...]:
        everyone = tuple(range(len(self.fusion.pooling.weights)))
        return self.patterns or (Pattern(self.cases.inputs, everyone, self.fusion),)

    def explainers(self, modality: str) -> dict[str, float]:
        """The members whose first networks draw a modality's heat maps, with their weights."""
        own = self._weights(next(each for each in self.all_patterns() if each.inputs == (modality,)))
        counted = self.weighted_members()
        own = {name: share for name, share in own.items() if name in counted}
        return dict(sorted(own.items(), key=lambda pair: -pair[1])[:_EXPLAINERS])

    def weighted_members(self) -> set[str]:
        """Those that count in some fusion. A vote, and CS-AF's weights for each image, give every member a say."""
        found = set()
        for pattern in self.all_patterns():
            shares = self._weights(pattern)
            all_count = pattern.fusion.pooling.kind in ("vote", "active") or not any(shares.values())
            found |= {name for name, share in shares.items() if share or all_count}
        return found

    def modalities_by_weight(self) -> list[str]:
        """The one that counts most in the fullest fusion comes first."""
        totals = dict.fromkeys(self.cases.inputs, 0.0)
        for name, weight in self._weights(self.all_patterns()[0]).items():
            totals[self.members[name].input] += weight
        return sorted(self.cases.modalities, key=lambda name: -totals[name])

    def _weights(self, pattern: Pattern) -> dict[str, float]:
        names = list(self.members)
        return {names[at]: share for at, share in zip(pattern.members, pattern.fusion.pooling.shares, strict=True)}


def read_manifest(root: Path) -> Manifest:
    file = root / MANIFEST
    if not file.is_file():
        raise DermtailError(
            f"{root} is not a model folder: it has no model.json. Give the --out of `dermtail train`, or a name from "
            "`dermtail models`."
        )
    try:
        stored = json.loads(file.read_text(encoding="utf-8-sig"))
        if stored["format"] > FORMAT:
            raise DermtailError(f"{root} has format {stored['format']}, from a newer dermtail. Upgrade dermtail.")
        if stored.pop("checksum", own := _checksum(stored)) != own:
            raise DermtailError(
                f"{file} is not as it was written. If it is damaged, copy the model again. If you meant to edit it, "
                'remove its "checksum"; the options of predict can also change the costs, the prevalence and the names.'
            )
        return Manifest.model_validate(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(root, error, file) from error


def read_spec(files: Stored, backbone: str) -> BackboneSpec:
    file = files / backbone_folder(backbone) / SPEC_FILE
    spec = TypeAdapter(BackboneSpec).validate_json(file.read_bytes())
    if not 16 <= spec.preprocessing.size <= LARGEST_SIZE or len(spec.mean) != 3 or len(spec.std) != 3:
        raise ValueError(f"{file} has an impossible size, mean or deviation")
    return spec


def read_origin(files: Stored, backbone: str) -> Origin | None:
    """``None`` for a backbone that was stored without one."""
    file = files / backbone_folder(backbone) / ORIGIN_FILE
    return TypeAdapter(Origin).validate_json(file.read_bytes()) if file.exists() else None


def write_manifest(root: Path, manifest: Manifest) -> None:
    content = json.loads(manifest.model_dump_json())
    text = json.dumps({"checksum": _checksum(content), **content}, indent=1, ensure_ascii=False)
    (root / MANIFEST).write_text(text, encoding="utf-8")


def damaged(root: Stored, error: Exception, file: Path | None = None) -> DermtailError:
    cause = " ".join(str(error).split())[:300]
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()
    if file:
        cause = f"{file.name}: {cause}"
    return DermtailError(f"The model folder {root} is damaged or incomplete ({cause}). Copy it again, whole.")


@contextmanager
def refusing_damage(root: Stored) -> Iterator[None]:
    """Turn any failure to make sense of a model's files into one error that says so."""
    try:
        yield
    except (UnavailableError, ChangedError):
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError, DermtailError) as error:
        if "out of memory" in str(error).lower() or "can't allocate" in str(error):
            raise
        raise damaged(root, error) from error


def _checksum(content: Mapping[str, Any]) -> str:
    """Of the values, however they are laid out. The order of the members counts."""
    values = {key: value for key, value in content.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"the {what} don't fit the rest of the model")
