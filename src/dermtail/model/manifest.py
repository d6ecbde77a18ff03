"""``model.json``, and where everything else in a model folder lies. The manual describes the format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from dermtail.data.cases.schema import CaseSchema
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.names import among
from dermtail.errors import DermtailError
from dermtail.fusion.costs import Costs
from dermtail.fusion.patterns import Pattern
from dermtail.fusion.rules import Fusion
from dermtail.networks.spec import (
    HEAD_FILE,
    LARGEST_SIZE,
    MEANS_FILE,
    OOD_FILE,
    ORIGIN_FILE,
    SPEC_FILE,
    BackboneSpec,
    FolderName,
    NetworkEntry,
    Origin,
)

FORMAT = 2
_EXPLAINERS = 6


@dataclass(frozen=True)
class AdaptationRecord:
    """The ``way`` that was chosen, and the local cases of each class."""

    way: str
    reason: str
    counts: dict[str, int]


class Manifest(BaseModel):
    """A model has networks as its ``members``, or was fused from ``tables``; either way, in the fusion's order.

    ``class_map`` renames the classes of those tables. A model of several inputs has the fusion of each of their
    ``patterns``, of which ``fusion`` is the first. ``sources`` counts each source's training cases by class.
    A model from ``adapt`` has its ``adaptation``.
    """

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    classes: tuple[str, ...]
    cases: CaseSchema = CaseSchema()
    members: dict[FolderName, NetworkEntry] = {}
    tables: tuple[str, ...] = ()
    class_map: dict[str, str] = {}
    fusion: Fusion
    patterns: tuple[Pattern, ...] = ()
    costs: Costs
    precision: Literal["auto", "float32"] = "auto"
    recipe: dict[str, Any] | None = None
    malignant: tuple[str, ...] | None = None
    sources: dict[str, dict[str, int]] = {}
    adaptation: AdaptationRecord | None = None
    libraries: dict[str, str]
    checksums: dict[str, str] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """A model without a checksum may have been edited by hand."""
        n, size = len(self.classes), len(self.members or self.tables)
        _require(n > 1 and len(set(self.classes)) == n and self.costs.classes == self.classes, "classes")
        _require(len(self.costs.values) == n and {*map(len, self.costs.values)} == {len(self.costs.choices)}, "costs")
        _require(size > 0 and all(entry.input in self.cases.inputs for entry in self.members.values()), "members")
        _require(all(counts.keys() == set(self.classes) for counts in self.sources.values()), "sources")
        _require(
            all(not Path(name).is_absolute() and ".." not in Path(name).parts for name in self.checksums), "checksums"
        )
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
    def embedding_width(self) -> int:
        """0, unless the model takes embeddings in place of images."""
        return max((entry.embedding_width for entry in self.members.values()), default=0)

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


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def manifest(self) -> Path:
        return self.root / "model.json"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def card(self) -> Path:
        return self.root / "README.md"

    @property
    def seen(self) -> Path:
        return self.root / "seen.csv"

    @property
    def val(self) -> Path:
        return self.root / "val.csv"

    @property
    def suspects(self) -> Path:
        return self.root / "suspects.csv"

    def pattern(self, number: int) -> Path:
        return self.root / "patterns" / f"{number + 1}.csv"

    def backbone(self, name: str) -> Path:
        return self.root / "backbones" / name

    def backbone_spec(self, name: str) -> Path:
        return self.backbone(name) / SPEC_FILE

    def member(self, name: str) -> Path:
        return self.root / "members" / name

    def held_out(self, member: str) -> Path:
        return self.member(member) / "held_out.csv"

    def test(self, member: str, number: int) -> Path:
        return self.fold(member, number) / "test.csv"

    def fold(self, member: str, number: int) -> Path:
        return self.member(member) / f"fold-{number + 1}"

    def head(self, member: str, number: int) -> Path:
        return self.fold(member, number) / HEAD_FILE

    def class_means(self, member: str) -> Path:
        return self.fold(member, 0) / MEANS_FILE

    def image_check(self, member: str) -> Path:
        return self.fold(member, 0) / OOD_FILE


def judges_of(members: Mapping[str, NetworkEntry]) -> dict[str, str]:
    """For each modality, the first member that can tell an unfamiliar image, which does so for the model."""
    return {entry.input: name for name, entry in reversed(list(members.items())) if entry.familiarity}


def read_manifest(root: Path) -> Manifest:
    file = Layout(root).manifest
    if not file.is_file():
        raise DermtailError(f"{root} is not a model folder: it has no model.json. Give the --out of `dermtail train`.")
    try:
        stored = json.loads(file.read_text(encoding="utf-8-sig"))
        if stored["format"] > FORMAT:
            raise DermtailError(f"{root} has format {stored['format']}, from a newer dermtail. Upgrade dermtail.")
        if stored.pop("checksum", own := _checksum(stored)) != own:
            raise DermtailError(
                f"{file} is not as it was written. If it is damaged, copy the model again. If you meant to edit it, "
                'remove its "checksum"; the options of predict can also change the costs, the class mix and the names.'
            )
        return Manifest.model_validate(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(root, error, file) from error


def read_spec(root: Path, backbone: str) -> BackboneSpec:
    file = Layout(root).backbone_spec(backbone)
    spec = TypeAdapter(BackboneSpec).validate_json(file.read_bytes())
    if not 16 <= spec.preprocessing.size <= LARGEST_SIZE or len(spec.mean) != 3 or len(spec.std) != 3:
        raise ValueError(f"{file} has an impossible size, mean or deviation")
    return spec


def read_origin(root: Path, backbone: str) -> Origin | None:
    """``None`` for a backbone that was stored without one."""
    file = Layout(root).backbone(backbone) / ORIGIN_FILE
    return TypeAdapter(Origin).validate_json(file.read_bytes()) if file.is_file() else None


def write_manifest(root: Path, manifest: Manifest) -> None:
    content = json.loads(manifest.model_dump_json())
    text = json.dumps({"checksum": _checksum(content), **content}, indent=1, ensure_ascii=False)
    Layout(root).manifest.write_text(text, encoding="utf-8")


def damaged(root: Path, error: Exception, file: Path | None = None) -> DermtailError:
    cause = " ".join(str(error).split())[:300]
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()
    if file:
        cause = f"{file.name}: {cause}"
    return DermtailError(f"The model folder {root} is damaged or incomplete ({cause}). Copy it again, whole.")


def _checksum(content: Mapping[str, Any]) -> str:
    """Of the values, however they are laid out. The order of the members counts."""
    values = {key: value for key, value in content.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"the {what} don't fit the rest of the model")
