"""What a network's weights depend on, so that a run can tell whether earlier work is its own."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dermtail.data.dataset import Dataset
from dermtail.data.images.files import content_hash
from dermtail.data.labels.malignant import FORMER_DEFAULT, malignant_classes
from dermtail.data.names import among
from dermtail.data.split import Split
from dermtail.networks.spec import unpinned
from dermtail.training.settings import MemberSettings, RunSettings

Record = dict[str, Any]

_DIGESTS = ("images", "inputs", "labels", "split", "folds", "sources", "members")
# Recorded only when they are in use, so that a run begun under a release without them keeps its digest and goes on.
_OPTIONAL = ["top_blocks", "drop_path", "shift", "cast", "adjustment", "layer_decay", "ema_decay"]
_OPTIONAL += ["input", "all_modalities", "weights_prefix"]
_UNUSED = {key: MemberSettings.model_fields[key].default for key in _OPTIONAL}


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
    weights, unused = Path(member.weights), {key for key, value in _UNUSED.items() if getattr(member, key) == value}
    record = member.model_dump(mode="json", exclude=unused)
    record["backbone"] = unpinned(member.backbone)  # The weights themselves are compared, once they are fetched.
    record["weights"] = content_hash(weights) if weights.is_file() else member.weights
    # The first release recorded its default list. That stays, unless today's names give Dist-3 or 4 other classes.
    record["malignant"] = list(member.malignant or FORMER_DEFAULT)
    cancers = malignant_classes(classes, member.malignant)
    if member.distribution > 2 and among(classes, cancers) != among(classes, record["malignant"]):
        record["malignant"] = list(cancers)
    return record


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Each key that differs, with its values unless they are digests."""
    then, now = {"inputs": "", **_UNUSED, **then}, {"inputs": "", **_UNUSED, **now}
    return [
        key if key in (*_DIGESTS, "weights") else f"{key} ({then[key]} then, {now[key]} now)"
        for key in sorted(then.keys() & now.keys())
        if then[key] != now[key]
    ]
