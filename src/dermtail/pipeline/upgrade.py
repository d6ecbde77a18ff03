"""``dermtail upgrade``."""

from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.cases.unfit_metadata import identifies_people
from dermtail.data.names import IdIndex
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.scores import score
from dermtail.files import StrPath
from dermtail.model.destination import Destination
from dermtail.model.layout import CARD, REPORT, TEST, VAL
from dermtail.model.manifest import FORMAT
from dermtail.model.model import ModelInput, folder_of
from dermtail.pipeline.pool import Content, Pool, networks_of
from dermtail.report.content import Part, Report

_METHODS = {
    TEST: ("Test set", "These cases had no part in the model."),
    VAL: ("Validation", "Each case was predicted by a fit that left it out. The figures may be somewhat optimistic."),
}


@notes.gathering()
def upgrade(model: ModelInput, *, out: StrPath, overwrite: bool = False) -> Path:
    """Turn a model of format 1 or 2, which holds its patients' ids and pictures, into one that can be shared.

    The new model predicts exactly as the old one. Its tables, and the old report, go into `OUT.records`.

    Args:
        model: The old model, loaded or as its folder. It is never changed.
        out: The new model folder.
        overwrite: Replace an earlier result in `out`. Files that dermtail did not write are never replaced.

    Returns:
        The folder `out`.

    Raises:
        DermtailError: The model is already of format 3, lacks its tables, or has metadata that may identify people.
    """
    old, destination = folder_of(model), Destination(Path(out), overwrite)
    destination.check(apart_from=[old])
    manifest = old.manifest
    if manifest.format == FORMAT:
        raise DermtailError(f"{old.path} has the current format, and can be shared as it is.")
    if named := [field.column for field in manifest.cases.metadata.fields if identifies_people(field)]:
        raise DermtailError(
            f"{old.path} was trained on {listing(named)}, whose values may identify people, so it can't be shared. "
            "Train it again without that."
        )
    seen, parts = old.required_seen("Upgrading"), []
    split = seen.split_of_cases(np.flatnonzero(seen.folds) if manifest.adaptation else np.arange(len(seen.folds)))
    for name, labels in ((TEST, seen.cases(seen.split.rows("test"))), (VAL, seen.held_out())):
        if (old.records / name).exists():
            table = old.predictions(name, "Upgrading")
            rows = np.array(IdIndex(table.ids, name).locate(labels.ids, "prediction", "Bring back the whole table."))
            cases = make_cases(labels, table.take(rows), manifest.costs)
            parts.append(Part(*_METHODS[name], cases, score(cases, split.labels.counts(), manifest.cancers())))
    notes.warn(
        "This model was made by an earlier release. Any warnings from its making are in its first report, among its "
        "records.",
        public=True,
    )
    records: dict[Path, Content] = {path: old.records / path for path in old.records.files()}
    records |= {Path(f"first-{path}"): old.path / path for path in (REPORT, CARD) if (old.path / path).is_file()}
    report = Report(f"Model report: {destination.folder.resolve().name}", parts, notes.current(), {}, split=split)
    manifest = manifest.model_copy(update={"malignant": manifest.cancers()})
    Pool(manifest, networks_of(old), seen, old.calibrations, records, report).save(destination)
    return destination.folder
