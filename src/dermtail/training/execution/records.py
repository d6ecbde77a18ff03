"""What a network's weights depend on, so that a run can tell whether earlier work is its own."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from dermtail import notes
from dermtail.data.dataset import Dataset
from dermtail.data.images.files import content_hash
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.split import Split
from dermtail.errors import DermtailError
from dermtail.files import new_file
from dermtail.networks.backbone import Backbone
from dermtail.networks.spec import unpinned
from dermtail.training.settings import MemberSettings, RunSettings

Record = dict[str, Any]

_DIGESTS = ("images", "inputs", "labels", "split", "folds", "sources", "members", "weights", "parents")
_DEFAULTS = {"inputs": "", **MemberSettings(backbone="").model_dump(mode="json")}


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def data_record(dataset: Dataset, split: Split, run: RunSettings) -> Record:
    labels, inputs = dataset.labels, dataset.inputs
    record = {
        "images": digest(labels.ids, dataset.fingerprints.hashes),
        "labels": digest(labels.classes, labels.targets.tolist(), labels.groups.tolist()),
        "split": digest(split.parts.tolist()),
        "precision": run.precision,
    }
    if labels.sources is not None:
        record |= {"sources": digest(labels.sources.tolist()), "source_mix": run.source_mix}
    if not inputs.schema.is_plain:
        arrays = (inputs.owners, inputs.modalities, inputs.metadata)
        record["inputs"] = digest(repr(inputs.schema), *(each.tolist() for each in arrays))
    return record


def member_record(member: MemberSettings, classes: Sequence[str]) -> Record:
    weights, record = Path(member.weights), member.model_dump(mode="json", exclude={"malignant"})
    record["backbone"] = unpinned(member.backbone)  # The weights themselves are compared, once they are fetched.
    record["weights"] = content_hash(weights) if weights.is_file() else member.weights
    if member.distribution > 2:  # Only Dist-3 and Dist-4 train by the cancers.
        record["malignant"] = list(malignant_classes(classes, member.malignant))
    return record


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Each key that differs, with its values unless they are digests. A setting that ``then`` lacks had its default."""
    then, now = {**_DEFAULTS, **then}, {"inputs": "", **now}
    return [
        key if key in _DIGESTS else f"{key} ({then[key]} then, {now[key]} now)"
        for key in sorted(then.keys() & now.keys())
        if then[key] != now[key]
    ]


@dataclass(frozen=True)
class Revision:
    """``digest`` covers the weights and the pixels' scaling. ``commit`` is the Hub's, if they came from there."""

    backbone: str
    digest: str
    commit: str | None

    @staticmethod
    def of(backbone: Backbone) -> "Revision":
        return Revision(backbone.spec.name, backbone.digest, backbone.origin.revision if backbone.origin else None)

    @staticmethod
    def read(file: Path) -> "Revision | None":
        """``None`` for work that was begun without a record."""
        try:
            return _AS_JSON.validate_json(file.read_bytes()) if file.exists() else None
        except (OSError, ValueError) as error:
            raise DermtailError(f"{file} is damaged. Delete it, and the run resumes with today's backbone.") from error

    def write(self, file: Path) -> None:
        with new_file(file) as draft:
            draft.write_bytes(_AS_JSON.dump_json(self, indent=1))

    def change_from(self, then: "Revision | None") -> str | None:
        """What changed and how to undo it, or ``None`` if the weights are the same."""
        if then is None or then == self:
            return None
        if then.digest == self.digest:
            notes.remark(
                f"{self.backbone} has another revision on the Hub than when this began, with the same weights."
            )
            return None
        if then.commit and then.commit != self.commit:
            return (
                f"{self.backbone} has changed on the Hub since this began, from the revision {then.commit} to "
                f"{self.commit}. To resume with the earlier one, name the backbone {self.backbone}@{then.commit}."
            )
        return f"The backbone {self.backbone} is not as it was when this began. To resume, bring back the earlier one."


_AS_JSON = TypeAdapter(Revision)
