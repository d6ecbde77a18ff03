"""One call of ``predict``: from its inputs to one table, with all that was passed over said."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from dermtail import notes
from dermtail.data.cases.inputs import (
    Case,
    Gathered,
    GatheredCase,
    gather_cases,
    gather_images,
    gather_table,
    is_table,
    opened_embeddings,
)
from dermtail.data.cases.table import read_case_table
from dermtail.data.collection import Collection, embedding_width
from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.frames import TablePlace
from dermtail.data.tables.table import read_table
from dermtail.errors import DermtailError, counted, listing
from dermtail.evaluation.isic import is_milk10k, isic_submission, milk10k_submission
from dermtail.files import StrPath
from dermtail.model.batch_check import BatchCheck, with_estimated_mix
from dermtail.model.heat_folder import HeatFolder
from dermtail.model.options import source_named
from dermtail.model.predictor import Predictor
from dermtail.predictions.members import MemberInputs, as_members, find_tables, read_members, tables_of
from dermtail.predictions.table import SET_SEPARATOR, Predictions
from dermtail.progress import Progress

_NO_IMAGE = "no readable image"


@dataclass(frozen=True)
class Request:
    """``inputs`` are images, folders, cases or members' tables. ``cases`` are the tables that describe the images."""

    inputs: Sequence[object]
    cases: Sequence[TablePlace] = ()
    explain: StrPath | None = None


def predict_table(predictor: Predictor, request: Request, progress: Progress) -> Predictions:
    folder, rule = predictor.folder, predictor.rule
    if predictor.options.coverage is not None and any(SET_SEPARATOR in name for name in rule.costs.classes):
        raise DermtailError(f"A class has '{SET_SEPARATOR}' in its name, which divides a set. Rename the class.")
    if request.explain is not None:
        folder.require_images("draw heat maps")
        if not folder.inference.draws_heat_maps:
            raise DermtailError(f"The backbone of {folder.path} gives one vector an image, so it can't draw heat maps.")
    if request.cases and folder.manifest.cases.is_plain:
        raise DermtailError(
            f"{folder.path} takes one image at a time and no metadata, so it can't use --cases. Leave that out, and "
            "pool a lesion's rows with `evaluate --per lesion`; or train with --per lesion."
        )
    if folder.manifest.tables:
        is_named = len(request.inputs) == 1 and isinstance(request.inputs[0], Mapping)
        table = _from_tables(
            predictor, as_members(cast(MemberInputs, request.inputs[0] if is_named else request.inputs))
        )
    else:
        gathered = _gathered(predictor, request)
        if contents := [image.content for case in gathered.cases for image in case.images]:
            folder.check_inputs(embedding_width(contents))
        table = _from_cases(predictor, gathered, request, progress)
    _warn_of_marks(predictor, table)
    if not predictor.options.isic:
        if rule.mix is not None:
            shares = (f"{name} {100 * share:.3g}%" for name, share in zip(table.classes, rule.mix, strict=True))
            notes.remark(f"The probabilities assume this class mix: {listing(shares, 30)}.{_whose_mix(predictor)}")
            table = with_estimated_mix(table, rule.mix)
        return table
    if not is_milk10k(table.classes, table.per):
        return replace(isic_submission(table, rule.mix), failures=table.failures, shifted=table.shifted)
    if rule.mix is None:
        notes.warn("This model's rule has no calibration, so its decisions are not tuned for macro F1.")
    return replace(milk10k_submission(table), failures=table.failures, shifted=table.shifted)


def _whose_mix(predictor: Predictor) -> str:
    manifest, prevalence = predictor.folder.manifest, predictor.options.prevalence
    if prevalence is not None:
        source = source_named(manifest, prevalence)
        return f" That is the mix of {source}." if source else ""
    if manifest.adaptation:
        n = sum(manifest.adaptation.counts.values())
        return f" That is the mix of the {n:,} local {manifest.cases.per}s that the model was adapted on."
    if len(manifest.sources) > 1:
        return f" That is the mix of {' and '.join(manifest.sources)} together. For one of them, add --prevalence NAME."
    return "".join(f" That is the mix of {source}." for source in manifest.sources)


def _gathered(predictor: Predictor, request: Request) -> Gathered:
    schema, path = predictor.folder.manifest.cases, predictor.folder.path
    if predictor.folder.manifest.embedding_width:
        request = replace(request, inputs=opened_embeddings(request.inputs, predictor.options.encodings))
        own = [table for each in request.inputs if isinstance(each, Collection) for table in each.tables]
        request = replace(request, cases=request.cases or ([] if schema.is_plain else own))
    elif any(map(is_table, request.inputs)):
        remedy = "Give images or folders." if schema.is_plain else "Give a table of cases with --cases."
        raise DermtailError(f"{path} predicts from images, and was given a table. {remedy}")
    if request.inputs and all(isinstance(each, Case) for each in request.inputs):
        if request.cases:
            raise DermtailError("The cases are given twice, as objects and as a table. Keep one of them.")
        return gather_cases(cast(list[Case], request.inputs), schema)
    if schema.is_plain:
        return gather_images(request.inputs)
    if not request.cases:
        raise DermtailError(
            f"{path} needs to know each image's {schema.needs()}. Give a table of those with --cases, in the form of "
            "the label table that it was trained on. In Python, give cases=TABLE, or dermtail.Case objects."
        )
    tables = [read_table(each, predictor.options.encodings, typed=True) for each in request.cases]
    table = read_case_table(tables, schema.columns, lenient=True)
    return gather_table(request.inputs, table, schema)


def _from_tables(predictor: Predictor, paths: Sequence[TablePlace]) -> Predictions:
    manifest, options = predictor.folder.manifest, predictor.options
    files = tables_of(manifest.tables, find_tables(paths))
    ids, _, members = read_members(files, manifest.classes, options.encodings, ClassMap(manifest.class_map))
    probabilities = options.class_map.summed(manifest.fusion.probabilities([members]), manifest.classes)
    seen = predictor.folder.seen_index.marks(ids, Fingerprints.unknown(len(ids)))
    return replace(predictor.rule.tabulate(ids, probabilities), seen=seen)


def _from_cases(predictor: Predictor, gathered: Gathered, request: Request, progress: Progress) -> Predictions:
    cases, maps = [case for case in gathered.cases if case.images], None
    if request.explain is not None:
        images = [image for case in cases for image in case.images]
        given = [*request.inputs, *(image.content for image in images)]
        maps = HeatFolder(Path(request.explain), given, [image.id for image in images])
    pieces, faults = [], {image: UnreadableError(image, cause) for image, cause in gathered.failures.items()}
    batch = BatchCheck()
    for answers in predictor.answers(cases, maps is not None, progress):
        batch.add(answers)
        faults |= {image.id: fault for own in answers.failures.values() for image, fault in own}
        if answers.table is not None:
            pieces.append(answers.table)
        if maps:
            maps.write([image for own in answers.images for image in own])
    per = predictor.folder.manifest.cases.per
    predicted = {case for piece in pieces for case in piece.ids}
    lost = [case for case in gathered.cases if case.id not in predicted]
    if per == "image":
        faults |= {case.id: UnreadableError(case.id, "no image was given") for case in lost if _is_empty(case, faults)}
    if not pieces and faults:
        raise unreadable(list(faults.values()), "No other image was given.")
    if not pieces:
        raise DermtailError(f"No case has an image: {listing((case.id for case in lost), 20)}. Each needs one.")
    table, failures = Predictions.join(pieces), {image: fault.cause for image, fault in faults.items()}
    table = replace(table, shifted=batch.shifted(predictor.folder.inference.batch_references()))
    if per == "image":
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row; the other images are predicted.")))
        return replace(table, failures=failures)
    if faults:
        text = f"{counted(len(faults), 'image', 'images')} can't be used: {listing(faults.values(), 20)}."
        notes.warn(f"{text} Their lesions are predicted from what else they have.")
    if lost:
        subject = counted(len(lost), "lesion has", "lesions have")
        notes.warn(f"{subject} {_NO_IMAGE}, and so no row: {listing((case.id for case in lost), 20)}.")
    return replace(table, failures={case.id: _NO_IMAGE for case in lost} | failures)


def _is_empty(case: GatheredCase, faults: Mapping[str, UnreadableError]) -> bool:
    return not case.images and case.id not in faults


def _warn_of_marks(predictor: Predictor, table: Predictions) -> None:
    def where(column: str) -> str:
        return "A submission can't mark them." if predictor.options.isic else column

    if known := [case for case, mark in zip(table.ids, table.seen or (), strict=True) if mark]:
        notes.warn(
            f"The model has seen {len(known):,} of these {table.per}s, by id or content: {listing(known, 3)}. "
            + where("The column 'seen' marks them; `evaluate` leaves them out.")
        )
    if gaps := Counter(name for text in table.lacks or () if text for name in text.split(SET_SEPARATOR)):
        counts = listing((f"{name} ({count:,})" for name, count in gaps.most_common()), 20)
        notes.remark(
            f"Some {table.per}s lack an input, and are predicted from the others: {counts}. "
            + where("The column 'lacks' marks them.")
        )
    if strange := table.unfamiliar():
        notes.warn(
            f"Out of distribution (unlike the training images), and so not to be trusted: {listing(strange, 3)}. "
            + where(f"A column of warnings marks each such {table.per}.")
        )
