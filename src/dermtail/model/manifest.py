"""``model.json``, and where everything else in a model folder lies. docs/model-folder.md describes the format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from dermtail.errors import DermtailError
from dermtail.fusion.costs import Costs
from dermtail.fusion.rules import Fusion
from dermtail.networks.spec import Output

FORMAT = 1
SPEC_FILE, HEAD_FILE = "backbone.json", "head.safetensors"

FolderName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]


class NetworkEntry(BaseModel):
    """How to build a member's networks, of which there is one for each fold."""

    model_config = ConfigDict(frozen=True)

    backbone: FolderName
    frozen: bool
    hidden: int
    views: PositiveInt
    folds: PositiveInt
    output: Output = "linear"


class Manifest(BaseModel):
    """A model has networks as its ``members``, or was fused from ``tables``; either way, in the fusion's order.

    ``class_map`` renames the classes of those tables.
    """

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    classes: tuple[str, ...]
    members: dict[FolderName, NetworkEntry] = {}
    tables: tuple[str, ...] = ()
    class_map: dict[str, str] = {}
    fusion: Fusion
    costs: Costs
    precision: Literal["auto", "float32"] = "auto"
    recipe: dict[str, Any] | None = None
    libraries: dict[str, str]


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
    def seen(self) -> Path:
        return self.root / "seen.csv"

    @property
    def val(self) -> Path:
        return self.root / "val.csv"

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


def read_manifest(root: Path) -> Manifest:
    file = Layout(root).manifest
    if not file.is_file():
        raise DermtailError(f"{root} is not a model folder: it has no model.json. Give the --out of `dermtail train`.")
    try:
        stored = json.loads(file.read_text(encoding="utf-8-sig"))
        if stored["format"] > FORMAT:
            raise DermtailError(f"{root} has format {stored['format']}, from a newer dermtail. Upgrade dermtail.")
        return Manifest.model_validate(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(root, error) from error


def write_manifest(root: Path, manifest: Manifest) -> None:
    Layout(root).manifest.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def damaged(root: Path, error: Exception) -> DermtailError:
    cause = " ".join(str(error).split())[:300]
    return DermtailError(f"The model folder {root} is damaged or incomplete ({cause}). Copy it again, whole.")
