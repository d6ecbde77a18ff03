"""The validation scores behind a model's thresholds. They have no ids, and their order tells nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from dermtail.data.labels.labels import Labels
from dermtail.data.names import positions
from dermtail.fusion.conformal import CalibrationSet
from dermtail.model.layout import VAL
from dermtail.model.manifest import Manifest
from dermtail.predictions.members import aligned
from dermtail.predictions.table import Predictions

Calibrations = Mapping[Path, CalibrationSet]
"""Under the name of the table that each comes from: ``val.csv``, or a pattern's."""


def calibrations_of(labels: Labels, tables: Mapping[Path, Predictions]) -> Calibrations:
    """From the validation cases, and tables that each predict some of them."""
    found = {}
    for name, table in tables.items():
        own = labels if name == VAL else labels.take(np.flatnonzero(np.isin(labels.ids, table.ids)))
        found[name] = CalibrationSet(own, aligned(table, own.ids, labels.classes, name))
    return found


def calibration_bytes(calibrations: Calibrations, manifest: Manifest) -> bytes:
    arrays: dict[str, NDArray[Any]] = {}
    for name, each in calibrations.items():
        order = np.lexsort(each.probabilities.T)
        labels, key = each.labels.take(order), name.as_posix()
        arrays[f"{key}:probabilities"], arrays[f"{key}:targets"] = each.probabilities[order], labels.targets
        arrays[f"{key}:groups"] = pd.factorize(labels.groups)[0]
        if manifest.sources and labels.sources is not None:
            arrays[f"{key}:sources"] = np.array(positions(labels.sources.tolist(), list(manifest.sources)))
    return safetensors.numpy.save({key: np.ascontiguousarray(values) for key, values in arrays.items()})


def read_calibrations(content: bytes, manifest: Manifest) -> Calibrations:
    arrays, found = safetensors.numpy.load(content), {}
    for key in {key.partition(":")[0] for key in arrays}:
        targets, groups, sources = arrays[f"{key}:targets"], arrays[f"{key}:groups"], arrays.get(f"{key}:sources")
        names = None if sources is None else np.array(list(manifest.sources), object)[sources]
        ids, per = tuple(map(str, range(len(targets)))), manifest.cases.per
        labels = Labels(ids, manifest.classes, targets, groups, manifest.unit, per=per, sources=names)
        found[Path(key)] = CalibrationSet(labels, arrays[f"{key}:probabilities"])
    return found
