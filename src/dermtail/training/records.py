"""What a network's weights depend on, so that a run can tell whether earlier work is its own."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dermtail.data.dataset import Dataset
from dermtail.data.images import content_hash
from dermtail.data.split import Split
from dermtail.training.settings import MemberSettings, RunSettings

Record = dict[str, Any]

_DIGESTS = ("images", "labels", "split", "folds")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def data_record(dataset: Dataset, split: Split, run: RunSettings) -> Record:
    labels = dataset.labels
    return {
        "images": digest(labels.ids, dataset.contents.hashes),
        "labels": digest(labels.classes, labels.targets.tolist(), labels.groups.tolist()),
        "split": digest(split.parts.tolist()),
        "precision": run.precision,
    }


def member_record(member: MemberSettings) -> Record:
    weights = Path(member.weights)
    return member.model_dump(mode="json") | {"weights": content_hash(weights) if weights.is_file() else member.weights}


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Each key that differs, with its values unless they are digests."""
    return [
        key if key in (*_DIGESTS, "weights") else f"{key} ({then[key]} then, {now[key]} now)"
        for key in sorted(then.keys() & now.keys())
        if then[key] != now[key]
    ]
