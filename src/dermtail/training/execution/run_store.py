"""The networks of a ``train`` that is under way: their checkpoints, and each one as it is finished."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from dermtail import notes
from dermtail.checksums import changed_files, checksums_of
from dermtail.data.arrays import Floats
from dermtail.data.dataset import Dataset
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.split import Fold, Split
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.history import Epoch
from dermtail.files import discard, new_file, new_part, remove_drafts
from dermtail.networks.spec import NetworkEntry
from dermtail.training.checkpoints import SUFFIX
from dermtail.training.execution.records import Record, Revision, changes, data_record, digest, member_record
from dermtail.training.execution.saving import backbone_name, save_backbone, save_network
from dermtail.training.execution.tasks import TrainedNetwork
from dermtail.training.recipe import Recipe
from dermtail.workdir import WorkDir

_FORMAT = 3
_RECORD, _REVISION, _FINISHED = "member.json", "revision.json", "finished"
_CHECKSUMS = ".checksums.json"


@dataclass(frozen=True)
class Facts:
    """What is known of a finished network, beside its weights and its predictions."""

    entry: NetworkEntry
    preprocessing: Preprocessing | None
    history: list[Epoch]
    diverged: bool
    how: str


_AS_JSON = TypeAdapter(Facts)


@dataclass(frozen=True)
class FinishedNetwork:
    """``folder`` and ``backbone_folder`` are as a model folder holds them."""

    facts: Facts
    held_out: Floats
    test: Floats
    folder: Path
    backbone_folder: Path | None


class RunStore:
    """A member's folder is named by all that decides its weights, so no other member's work can be taken for it."""

    def __init__(
        self,
        workdir: WorkDir,
        recipe: Recipe,
        dataset: Dataset,
        split: Split,
        folds: Sequence[Fold],
        parents: Sequence[str] = (),
    ) -> None:
        self._workdir, self._members, self._folds = workdir, recipe.members, len(folds)
        shared = {"format": _FORMAT, **data_record(dataset, split, recipe.run)}
        shared["folds"] = digest([fold.held_out.tolist() for fold in folds])
        if parents:
            shared["parents"] = digest(*parents)
        self._records = {
            name: shared | member_record(member, dataset.labels.classes) for name, member in self._members.items()
        }
        self.keys = {name: digest(record)[:16] for name, record in self._records.items()}

    def folder(self, member: str, fold: int) -> Path:
        return self._workdir.work / "members" / self.keys[member] / f"fold-{fold + 1}"

    def has(self, member: str, fold: int) -> bool:
        return (self.folder(member, fold) / _FINISHED).is_dir()

    def save(self, trained: TrainedNetwork) -> None:
        member, result = self._members[trained.member], trained.result
        backbone = trained.backbone
        if backbone and not (shared := self._backbone(backbone_name(backbone, member))).is_dir():
            with new_part(shared) as draft:
                save_backbone(draft, backbone, member)
                _seal(draft)
        with new_part(self.folder(trained.member, trained.fold) / _FINISHED) as draft:
            entry = save_network(draft / "network", trained, member, self._folds)
            facts = Facts(entry, backbone.prepare if backbone else None, result.history, result.diverged, trained.how)
            text = json.dumps(asdict(facts) | {"entry": entry.model_dump()})
            (draft / "facts.json").write_text(text, encoding="utf-8")
            np.savez(draft / "predictions.npz", held_out=trained.held_out, test=trained.test)
            _seal(draft)

    def finished_members(self) -> list[str]:
        return [name for name in self._members if all(self.has(name, fold) for fold in range(self._folds))]

    def read(self, member: str, fold: int) -> FinishedNetwork:
        folder = self.folder(member, fold) / _FINISHED
        try:
            facts = _AS_JSON.validate_json((folder / "facts.json").read_bytes())
            with np.load(folder / "predictions.npz") as stored:
                held_out, test = stored["held_out"], stored["test"]
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise DermtailError(f"{folder} is damaged. The same command trains it again.") from error
        backbone = self._backbone(facts.entry.backbone) if facts.entry.backbone else None
        return FinishedNetwork(facts, held_out, test, folder / "network", backbone)

    def open(self, members: Collection[str], overwrite: bool) -> None:
        """Ready these members' folders. Work under other data or settings is refused, unless ``overwrite``."""
        root, held = self._workdir.root, self._workdir.held_members()
        others = [each for each in self._earlier() if each.name not in self.keys.values()]
        if held & {*(self.keys[name] for name in members), *(each.name for each in others)}:
            raise self._workdir.busy()
        if differences := sorted({text for each in others if _has_work(each) for text in self._changes(each)}):
            if not overwrite:
                raise DermtailError(
                    f"{root} holds an unfinished run that differs in its {listing(differences)}. Resume with the "
                    "earlier command, or add --overwrite to discard the members that differ."
                )
            notes.remark(f"Discarding the unfinished members that differ in their {listing(differences)}.")
        for each in others:
            discard(each)
        for name in members:
            remove_drafts(folder := self.folder(name, 0).parent)
            with new_file(folder / _RECORD) as draft:
                draft.write_text(json.dumps(self._records[name], indent=1), encoding="utf-8")
        for damaged in self._discard_damaged(members):
            notes.warn(f"{damaged} is damaged, so its network is trained again.")
        if begun := [name for name in members if _has_work(self.folder(name, 0).parent)]:
            ended = sum(name in begun for name in self.finished_members())
            notes.remark(f"Resuming from {root}. Members finished: {ended}; partly trained: {len(begun) - ended}.")

    def hold_to(self, revisions: Mapping[str, Revision], overwrite: bool) -> None:
        """Record each member's backbone. Work on other weights of the same name is refused, unless ``overwrite``."""
        for name, now in revisions.items():
            folder = self.folder(name, 0).parent
            if _has_work(folder) and (change := now.change_from(Revision.read(folder / _REVISION))):
                if not overwrite:
                    raise DermtailError(f"{change} Or add --overwrite, which trains its members again.")
                notes.remark(f"Discarding the unfinished members on {now.backbone}, which has changed.")
                for fold in range(self._folds):
                    discard(self.folder(name, fold))
            now.write(folder / _REVISION)

    def check_whole(self) -> None:
        """Before the model is written. Other jobs may have made some of the work, and days ago."""
        if damaged := self._discard_damaged(self._members):
            raise DermtailError(f"Damaged since it was written: {listing(damaged)}. The same command trains it again.")

    def _discard_damaged(self, members: Collection[str]) -> list[Path]:
        """Remove each finished network that is damaged, or whose shared backbone is, and give the files at fault."""
        faults: dict[Path, Path | None] = {}
        for name, fold in product(members, range(self._folds)):
            if not self.has(name, fold):
                continue
            parts = [finished := self.folder(name, fold) / _FINISHED]
            faults[finished] = _damage(finished)
            try:
                if not faults[finished] and (backbone := self.read(name, fold).backbone_folder):
                    parts.append(backbone)
            except DermtailError:
                faults[finished] = finished
            faults |= {part: _damage(part) for part in parts if part not in faults}
            if any(faults[part] for part in parts):
                discard(finished)
        for part in self._workdir.work.glob("backbones/[0-9a-f]*"):
            if part not in faults:
                faults[part] = _damage(part)
            if faults[part]:
                discard(part)
        return [fault for fault in faults.values() if fault]

    def tidy(self) -> None:
        """Remove the folders of the members that never finished an epoch, unless another job has them."""
        held = self._workdir.held_members()
        for each in self._earlier():
            if each.name not in held and not _has_work(each):
                discard(each)

    def _earlier(self) -> list[Path]:
        return list(self._workdir.work.glob("members/[0-9a-f]*"))

    def _backbone(self, name: str) -> Path:
        return self._workdir.work / "backbones" / name

    def _changes(self, folder: Path) -> list[str]:
        """How an earlier member differs from the nearest one of this run."""
        try:
            then: Record = json.loads((folder / _RECORD).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return ["records, which are damaged"]
        return min((changes(then, now) for now in self._records.values()), key=len) or ["version of dermtail"]


def _seal(folder: Path) -> None:
    (folder / _CHECKSUMS).write_text(json.dumps(checksums_of(folder, folder.rglob("*"))), encoding="utf-8")


def _damage(folder: Path) -> Path | None:
    """The first file that is not as it was written."""
    file = folder / _CHECKSUMS
    try:
        changed = changed_files(folder, json.loads(file.read_bytes()))
    except (OSError, ValueError, AttributeError):
        return file
    return next((folder / name if (folder / name).exists() else file for name in changed), None)


def _has_work(folder: Path) -> bool:
    return any(folder.glob(f"fold-*/*{SUFFIX}")) or any(folder.glob(f"fold-*/{_FINISHED}"))
