"""``dermtail choose``."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.adaptation.drawing import draw
from dermtail.data.arrays import Bools
from dermtail.data.cases.inputs import Inputs, as_list
from dermtail.data.cases.schema import CaseSchema
from dermtail.data.cases.table import CaseTable
from dermtail.data.labels.joining import GROUP_COLUMNS, line_up
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.metadata import kind_of
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.labels.reading import read_labels
from dermtail.data.names import IdIndex, column_key
from dermtail.data.seen_index import with_their_groups
from dermtail.data.sheet import LABEL, write_sheet
from dermtail.data.tables.frames import NamedFrame, TableInputs, TablePlace, as_tables, frame_html
from dermtail.errors import DermtailError, counted
from dermtail.files import StrPath, check_out_file
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.options import DecisionOptions
from dermtail.model.prediction import Request, gathered, predict_table
from dermtail.model.predictor import Predictor
from dermtail.progress import Progress, silent

_UNLABELLED = "to be labelled"


@dataclass(frozen=True)
class Sheet:
    """The lesions that `choose` drew.

    Attributes:
        path: The sheet to fill in.
        lesions: How many lesions it has.
        candidates: How many they were drawn from.
        chance: The probability with which each was drawn.
        rows: The sheet as a data frame, with a row for each image.
    """

    path: Path
    lesions: int
    candidates: int
    chance: float
    rows: pd.DataFrame = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """Give a copy of the rows. With its `label` filled in, it is a label table."""
        return self.rows.copy()

    def _repr_html_(self) -> str:
        return frame_html(self.rows, f"{self.path}: {self.lesions:,} of {self.candidates:,} lesions, drawn at random.")


@notes.gathering()
def choose(
    model: ModelInput,
    inputs: Inputs,
    *,
    count: int,
    out: StrPath,
    cases: TableInputs = (),
    labels: TableInputs = (),
    seed: int = 0,
    device: str = "auto",
    precision: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Sheet:
    """Draw the lesions to label, whole patients together, and write a sheet to fill in.

    Every lesion has the same chance, so the labels show the clinic's true prevalence. The draw is spread evenly over
    the model's likeliest classes and risks. The sheet shows neither, so that they sway no label.

    Args:
        model: The model folder, or a loaded model.
        inputs: The clinic's unlabelled images, as for `predict`.
        count: How many lesions to draw. Where patients have several, it is met only roughly.
        out: The sheet: CSV or, with the pictures and a list of the classes, `.xlsx`. No file is ever replaced.
        cases: Tables that give each image's lesion, patient, modality and metadata. The sheet keeps those columns.
        labels: The sheets of earlier rounds. Their lesions and patients are not drawn again.
        seed: Another seed gives another draw.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as the model was
            trained.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding` and `where`. See
            `ReadingOptions`.

    Returns:
        The sheet's rows, and the chance that each lesion had.

    Raises:
        DermtailError: `out` exists, a table doesn't name the images, or no lesion is left to draw.
    """
    if count < 1 or seed < 0:
        raise DermtailError("--count must be 1 or more, and --seed 0 or more.")
    check_out_file(Path(out), "empty, and labels are never replaced", lambda _: False)
    folder, reading, given = folder_of(model, device, precision), Reading(**options), as_list(inputs)
    schema, places, earlier = folder.manifest.cases, as_tables(cases, "cases"), as_tables(labels, "labels")
    predictor, request = Predictor(folder, DecisionOptions(encodings=reading.encodings)), Request(given)
    sheets = Reading(label_column=reading.label_column, encoding=options.get("encoding", ()))
    labelled = read_labels(earlier, sheets, "auto").ids if earlier else ()
    if places:
        listed = _grouped(places, options)
        frame = _columns(listed, places, reading, schema)
        described = NamedFrame(str(places[0]), frame.assign(**{_UNLABELLED: "x"}))  # A table has two columns or more.
        request = Request(given, [] if folder.manifest.tables else [described])
    table = predict_table(predictor, request, progress)
    images = CaseTable.of_images(table.ids) if folder.manifest.tables else gathered(predictor, request)
    if not places:
        places = [NamedFrame("the inputs", pd.DataFrame({"image": images.image_ids, _UNLABELLED: "x"}))]
        listed = _grouped(places, options)
        frame = _columns(listed, places, reading, schema)
    index, predicted = IdIndex(images.image_ids, "The inputs"), {case: at for at, case in enumerate(table.ids)}
    found = np.array([-1 if (at := index.find(image)) is None else at for image in listed.ids])
    rows = np.array([predicted.get(images.ids[images.owners[at]], -1) if at >= 0 else -1 for at in found])
    rows[[at >= 0 and images.image_ids[at] in table.failures for at in found]] = -1
    seen = (np.array(table.seen or [""] * len(table)) != "")[rows] & (rows >= 0)
    free = np.flatnonzero((rows >= 0) & ~_taken(listed, seen, labelled))
    if not len(free):
        raise DermtailError("No lesion is left to draw: all are labelled, or the model has seen them. Give others.")
    lesions = (listed.pictures() if listed.lesions is None else listed.lesions)[free]
    risk = table.probabilities.max(axis=1) if table.risk is None else table.risk
    likeliest = table.probabilities.argmax(axis=1)
    drawn, chance = draw(listed.groups[free], lesions, likeliest[rows[free]], risk[rows[free]], count, seed)
    if listed.unit == "image":
        notes.warn("No lesion or patient ids are known, so each image counts as a lesion. Give them with --cases.")
    chosen = free[drawn][np.lexsort((lesions[drawn], listed.groups[free][drawn]))]
    sheet = frame.iloc[chosen].reset_index(drop=True).assign(**{LABEL: ""})
    pictures = [images.images[at] for at in found[chosen]] if images.images and images.kind.has_pixels else []
    write_sheet(Path(out), sheet, pictures, folder.classes)
    return Sheet(Path(out), len(np.unique(lesions[drawn])), len(np.unique(lesions)), chance, sheet)


def _grouped(places: Sequence[TablePlace], options: ReadingOptions) -> Labels:
    """The listed images, grouped as ``adapt`` would group them."""
    reading = Reading(**options)
    tables = [NamedFrame(str(each.path), each.cells.assign(**{_UNLABELLED: "x"})) for each in reading.tables(places)]
    reading.label_column = _UNLABELLED
    with notes.gathering(quiet=True) as said:
        listed = read_labels(tables, reading, "auto")
    for say, texts in ((notes.remark, said.remarks), (notes.warn, said.warnings)):
        for text in (text for text in texts if _UNLABELLED not in text):
            say(text)
    return listed


def _columns(listed: Labels, places: Sequence[TablePlace], reading: Reading, schema: CaseSchema) -> pd.DataFrame:
    """A row for each listed image, with what ``adapt`` and ``evaluate`` can use of its tables."""
    frame, index = pd.DataFrame({"image": listed.ids}), IdIndex(listed.ids, "The tables")
    inputs = {column_key(name) for name in (schema.modality_column or "", *schema.columns.metadata)}
    ids = {column_key(name): f"{unit}_id" for unit, names in GROUP_COLUMNS.items() for name in names}
    if reading.group_column and listed.unit != "image":
        ids[column_key(reading.group_column)] = "lesion_id" if listed.unit == "lesion" else "patient_id"
    with notes.gathering(quiet=True):
        joined = line_up(reading.tables(places), reading.id_column, reading.group_column)
    for keyed in joined:
        rows = [index.find(image) for image in keyed.ids]
        for column in keyed.table.columns:
            if column_key(column) in (*ids, *inputs) or kind_of(column):
                cells = {row: cell for row, cell in zip(rows, keyed.table.cells[column], strict=True) if cell}
                name = ids.get(column_key(column), column)
                frame[name] = [cells.get(row, old) for row, old in enumerate(frame.get(name, [""] * len(frame)))]
    if listed.unit != "image" and not {"lesion_id", "patient_id"} & set(frame):
        firsts = np.unique(listed.groups, return_index=True, return_inverse=True)
        frame[f"{listed.unit}_id"] = [f"{listed.unit} of {listed.ids[row]}" for row in firsts[1][firsts[2]]]
    return frame


def _taken(listed: Labels, seen: Bools, labelled: Sequence[str]) -> Bools:
    """The rows whose patient or lesion has a label already, or is known to the model."""
    index, taken = IdIndex(listed.ids, "The inputs"), seen.copy()
    rows = [row for image in labelled for row in index.matches(image)]
    if labelled and not rows:
        notes.warn("--labels names none of these images, so it leaves none out.")
    taken[rows] = True
    if (taken := with_their_groups(listed, taken)).any():
        subject = counted(taken.sum(), "image is", "images are")
        notes.remark(f"{subject} not drawn, since their {listed.unit} is labelled already or known to the model.")
    return taken
