"""One call of ``predict``: from its inputs to one table, with all that was ignored said."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from dermtail import notes
from dermtail.data.cases.inputs import Case, gather, is_table, opened_embeddings
from dermtail.data.cases.table import CaseTable
from dermtail.data.collection import Collection, unpacked
from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.frames import TablePlace
from dermtail.data.tables.table import read_table
from dermtail.errors import DermtailError, counted, listing
from dermtail.evaluation.isic import is_milk10k, isic_submission, milk10k_submission
from dermtail.files import StrPath
from dermtail.journal import Journal
from dermtail.model.batch_check import BatchCheck, with_estimated_mix
from dermtail.model.heat_folder import HeatFolder
from dermtail.model.options import source_named
from dermtail.model.predictor import Answers, Predictor
from dermtail.predictions.members import MemberInputs, as_members, find_tables, read_members, tables_of
from dermtail.predictions.table import SET_SEPARATOR, Predictions
from dermtail.progress import Progress

_NO_IMAGE = "no readable image"


@dataclass(frozen=True)
class Request:
    """``inputs`` are images, folders, cases or members' tables. ``cases`` are the tables that describe the images.

    ``review`` gets each batch's answers, with their pictures and heat maps.
    """

    inputs: Sequence[object]
    cases: Sequence[TablePlace] = ()
    explain: StrPath | None = None
    review: Callable[[Answers], None] | None = None
    journal: Journal | None = None


def predict_table(predictor: Predictor, request: Request, progress: Progress) -> Predictions:
    folder, rule = predictor.folder, predictor.rule
    if predictor.options.coverage is not None and any(SET_SEPARATOR in name for name in rule.costs.classes):
        raise DermtailError(f"A class has '{SET_SEPARATOR}' in its name, which divides a set. Rename the class.")
    if request.explain is not None:
        folder.require_images("draw heat maps")
        if not folder.inference.draws_heat_maps:
            raise DermtailError(f"The backbone of {folder.path} gives one vector an image, so it can't draw heat maps.")
    if request.cases and folder.manifest.tables:
        notes.warn("The model predicts from its members' tables alone, so --cases is not used.")
    elif request.cases and folder.manifest.cases.is_plain:
        notes.remark(
            "The model takes one image at a time and no metadata, so --cases only chooses the images, and each has its "
            "own row. `evaluate --per lesion` averages a lesion's rows."
        )
    if folder.manifest.tables:
        is_named = len(request.inputs) == 1 and isinstance(request.inputs[0], Mapping)
        table = _from_tables(
            predictor, as_members(cast(MemberInputs, request.inputs[0] if is_named else request.inputs))
        )
    else:
        table = _from_cases(predictor, gathered(predictor, request), request, progress)
    folder.note_missing_records()
    _warn_of_marks(predictor, table)
    if not predictor.options.isic:
        if rule.referral:
            notes.remark(rule.referral.sentence())
        if rule.mix is not None:
            shares = (f"{name} {100 * share:.3g}%" for name, share in zip(table.classes, rule.mix, strict=True))
            notes.remark(f"The probabilities assume this prevalence: {listing(shares, 30)}.{_whose_mix(predictor)}")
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
        return f" That is the prevalence of {source}." if source else ""
    if manifest.adaptation:
        n = sum(manifest.adaptation.counts.values())
        return f" That is the prevalence of the {n:,} local {manifest.cases.per}s that the model was adapted on."
    if len(manifest.sources) > 1:
        return f" That is for {' and '.join(manifest.sources)} together. For one of them, add --prevalence NAME."
    return "".join(f" That is the prevalence of {source}." for source in manifest.sources)


def gathered(predictor: Predictor, request: Request) -> CaseTable:
    manifest, path, encodings = predictor.folder.manifest, predictor.folder.path, predictor.options.encodings
    schema, inputs, places = manifest.cases, request.inputs, request.cases
    if not manifest.kind.has_pixels:
        inputs = opened_embeddings(inputs, encodings)
        own = [table for each in inputs if isinstance(each, Collection) for table in each.tables]
        places = places or ([] if schema.is_plain else own)
    elif any(map(is_table, inputs)):
        remedy = "Give images or folders." if schema.is_plain else "Give a table of cases with --cases."
        raise DermtailError(f"{path} predicts from images, and was given a table. {remedy}")
    if not (schema.is_plain or places or (inputs and all(isinstance(each, Case) for each in inputs))):
        notes.warn(
            "Each image is predicted by itself, with no metadata. To say more of them, add --cases TABLE, in the form "
            "of the model's label table; in Python, cases=TABLE or dermtail.Case objects."
        )
    cases = gather(unpacked(inputs), [read_table(each, encodings, typed=True) for each in places], schema)
    if (cases.modalities < 0).any() and not manifest.tells_modalities:
        raise DermtailError(
            f"{path} needs to know each image's '{schema.modality_column}' ({listing(schema.modalities)}). Give a "
            "table with that column in --cases or, in Python, each dermtail.Case a dictionary of images."
        )
    if cases.images:
        manifest.kind.require(cases.kind, path)
    return cases


def _from_tables(predictor: Predictor, paths: Sequence[TablePlace]) -> Predictions:
    manifest, options = predictor.folder.manifest, predictor.options
    files = tables_of(manifest.tables, find_tables(paths))
    ids, _, members = read_members(files, manifest.classes, options.encodings, ClassMap(manifest.class_map))
    probabilities = options.class_map.summed(manifest.fusion.probabilities([members]), manifest.classes)
    seen = predictor.folder.seen_index.marks(CaseTable.of_images(ids), Fingerprints.unknown(len(ids)))
    return replace(predictor.rule.tabulate(ids, probabilities), seen=seen)


def _from_cases(predictor: Predictor, cases: CaseTable, request: Request, progress: Progress) -> Predictions:
    maps = None
    if request.explain is not None:
        maps = HeatFolder(Path(request.explain), [*request.inputs, *cases.images], cases.image_ids)
    pieces, faults = [], {image: UnreadableError(image, cause) for image, cause in cases.failures.items()}
    batch, told, hashes = BatchCheck(), Counter[str](), dict[str, str]()
    for answers in predictor.answers(cases, bool(maps or request.review), progress, request.journal):
        if request.review:
            request.review(answers)
        batch.add(answers)
        told.update(image.modality for own in answers.images for image in own if image.is_told)
        hashes |= {image.id: image.fingerprints.hashes[0] for own in answers.images for image in own}
        for at, fault in answers.failures.items():
            name, content = cases.image_ids[at], cases.images[at]
            faults[name] = UnreadableError(content if isinstance(content, Path) else name, fault.cause)
        if answers.table is not None:
            pieces.append(answers.table)
        if maps:
            maps.write([image for own in answers.images for image in own])
    if told:
        counts = listing(f"{n:,} as '{name}'" for name, n in told.most_common())
        notes.warn(f"The model told the modalities by itself, and may be wrong. Of the images, it took {counts}.")
    per = predictor.folder.manifest.cases.per
    predicted = {case for piece in pieces for case in piece.ids}
    lost = [case for case in cases.ids if case not in predicted]
    if per == "image":
        named = {*faults, *(cases.ids[row] for row in cases.owners)}
        faults |= {case: UnreadableError(case, "no image was given") for case in lost if case not in named}
    if not pieces and faults:
        raise unreadable(list(faults.values()), "No other image was given.")
    if not pieces:
        raise DermtailError(f"No case has an image: {listing(lost, 20)}. Each needs one.")
    table, failures = Predictions.join(pieces), {image: fault.cause for image, fault in faults.items()}
    table = replace(table, shifted=batch.shifted(predictor.folder.inference.batch_references()))
    index, marks = predictor.folder.seen_index, dict(zip(table.ids, table.seen or (), strict=True))
    if again := index.photographed_again(marks, cases, hashes, progress, skips_few=True):
        marks |= dict.fromkeys(again, "photograph")
        table = replace(table, seen=tuple(marks.values()))
    index.warn_of_namesakes(cases, {case for case, mark in marks.items() if not mark})
    if per == "image":
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row; the other images are predicted.")))
        return replace(table, failures=failures)
    if faults:
        text = f"{counted(len(faults), 'image', 'images')} can't be used: {listing(faults.values(), 20)}."
        notes.warn(f"{text} Their lesions are predicted from what else they have.")
    if lost:
        subject = counted(len(lost), "lesion has", "lesions have")
        notes.warn(f"{subject} {_NO_IMAGE}, and so no row: {listing(lost, 20)}.")
    return replace(table, failures=dict.fromkeys(lost, _NO_IMAGE) | failures)


def _warn_of_marks(predictor: Predictor, table: Predictions) -> None:
    def where(column: str) -> str:
        return "A submission can't mark them." if predictor.options.isic else column

    if known := [case for case, mark in zip(table.ids, table.seen or (), strict=True) if mark]:
        notes.warn(
            f"The model has seen {len(known):,} of these {table.per}s, or their lesions: {listing(known, 3)}. "
            + where("The column 'seen' marks them; `evaluate` leaves them out.")
        )
    if gaps := Counter(name for text in table.lacks or () if text for name in text.split(SET_SEPARATOR)):
        counts = listing((f"{name} ({count:,})" for name, count in gaps.most_common()), 20)
        notes.remark(
            f"Some {table.per}s lack an input, and are predicted from the others: {counts}. "
            + where("The column 'lacks' marks them.")
            + " The referral threshold holds only if as many validation cases lacked it." * bool(table.referral)
        )
    if strange := table.unfamiliar():
        notes.warn(
            f"Out of distribution (unlike the training images), and so not to be trusted: {listing(strange, 3)}. "
            + where(f"A column of warnings marks each such {table.per}.")
        )
