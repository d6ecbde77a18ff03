"""The start of ``evaluate`` and of ``compare``: tables of predictions, joined to their truth on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.cases.schema import CaseColumns
from dermtail.data.labelled_files import read_truth
from dermtail.data.labels.foreign import foreign_classes, note_foreign, with_stand_ins
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import known_cancers
from dermtail.data.labels.options import Reading
from dermtail.data.names import IdIndex
from dermtail.data.split import PARTS, Split, parts_of, read_parts
from dermtail.data.tables.frames import TableInput, TablePlace, as_table
from dermtail.data.tables.table import Table, read_table
from dermtail.errors import DermtailError, listing, suggestion
from dermtail.evaluation.calibration import states_risks
from dermtail.evaluation.cases import Cases, make_cases
from dermtail.evaluation.flow import Stage, flow_of
from dermtail.evaluation.triage import set_referral
from dermtail.fusion.costs import Costs, default_costs, load_costs
from dermtail.model.policy import Policy
from dermtail.pipeline.calls import with_decisions, without_truth
from dermtail.pipeline.cautions import (
    note_absent_classes,
    note_hidden_cancers,
    note_mixed_traits,
    note_zeros,
)
from dermtail.pipeline.lesion_rows import keyed_by_lesion, lesions_of, pooled
from dermtail.pipeline.matching import in_same_classes, listed_rows, matched_rows, model_of, new_rows
from dermtail.predictions.reading import Expected, as_predictions, row_kind
from dermtail.predictions.table import Predictions, risk_of
from dermtail.progress import Progress, Step, silent
from dermtail.report.wording import floors_sentence

_MANY_ROWS = 20_000


@dataclass(frozen=True)
class CaseOptions:
    """Which rows are scored, and by which costs. The fields are ``evaluate``'s parameters."""

    reading: Reading
    split: TableInput | None = None
    part: str | None = None
    cost: TableInput | None = None
    rewards: TableInput | None = None
    malignant: str | Sequence[str] = ()
    by: str | Sequence[str] = ()
    keep_seen: bool = False
    skip_bad: bool = False
    per: str = "image"
    allow_leak: bool = False
    refer: float | None = None


@dataclass(frozen=True)
class Aligned:
    """Each table's ``cases``, with the same rows, classes and costs.

    ``training_counts`` sets the tiers, and ``seen`` counts the rows that were left out because a model had seen them.
    ``pictures`` names an image of each row that is a lesion.
    """

    cases: list[Cases]
    malignant: tuple[str, ...]
    training_counts: Ints
    split: Split | None
    seen: int
    title: str
    pictures: Mapping[str, str]
    flow: Sequence[Stage]


@dataclass(frozen=True)
class _Truth:
    """``labels`` has the rows that can be scored. Where they are lesions, it may know their ``images``.

    ``owners`` has each of those images' row.
    """

    labels: Labels
    split: Split | None
    images: Labels | None = None
    owners: Ints | None = None


@dataclass(frozen=True)
class _Outline:
    """What can be told of a table before the truth is known. Its ``classes`` may hold other columns too."""

    per: str
    ids: Sequence[str]
    classes: Sequence[str]

    @staticmethod
    def of(table: Table | Predictions) -> "_Outline":
        if isinstance(table, Predictions):
            return _Outline(table.per, table.ids, table.classes)
        return _Outline(row_kind(table), table.cells[table.key_column()].tolist(), table.number_columns())


def align(
    sources: Mapping[str, TableInput | Predictions],
    truth: Sequence[TablePlace],
    options: CaseOptions,
    progress: Progress = silent,
) -> Aligned:
    """``sources`` has each table under the name that messages call it by. The first sets the order of the classes."""
    reading, policy = options.reading, Policy(options.refer)
    given = {
        name: source
        if isinstance(source, Predictions)
        else read_table(as_table(source, "predictions"), reading.encodings)
        for name, source in sources.items()
    }
    outlines = {name: _Outline.of(table) for name, table in given.items()}
    if sum(len(each.ids) for each in outlines.values()) < _MANY_ROWS:
        progress = silent
    progress(Step("Joining the tables", 1, 4))
    known = _read_truth(truth, outlines, options)
    has_costs = options.cost is not None or options.rewards is not None
    other_names = [*reading.class_map.renames, *reading.class_map.dropped]
    expected = Expected(known.labels.classes, other_names, has_costs, reading.label_column)
    tables = {name: as_predictions(each, expected) if isinstance(each, Table) else each for name, each in given.items()}
    del given
    progress(Step("Joining the tables", 2, 4))
    labels, split = known.labels, known.split
    tables = in_same_classes({name: table.mapped(reading.class_map) for name, table in tables.items()}, labels)
    first = next(iter(tables))
    classes = tables[first].classes
    stated = [{name: name in own.malignant for name in own.classes} for own in tables.values() if own.malignant]
    in_part = split.rows(options.part or "test") if split else np.arange(len(labels))
    diagnoses = [*classes, *foreign_classes(labels.take(in_part), classes)]
    cancers = known_cancers(diagnoses, options.malignant, [*stated, labels.stated_malignancies()])
    malignant = tuple(name for name in classes if name in cancers)
    note_hidden_cancers(reading.class_map, diagnoses, cancers)
    policy.check(classes, malignant)
    chosen = with_stand_ins(labels.only(in_part, f"Not in the {options.part or 'test'} set"), classes, cancers, first)
    costs = load_costs(options.cost, classes, options.rewards, reading.encodings).with_cancers(malignant)
    deciding, of_images = costs if has_costs else default_costs(classes, malignant), tables
    tables = {name: _in_rows(name, table, known, in_part, deciding, options) for name, table in tables.items()}
    remade = {name for name, table in tables.items() if table.decisions and table.ids != of_images[name].ids}
    chosen, tables = matched_rows(chosen, tables, options.skip_bad)
    progress(Step("Joining the tables", 3, 4))
    rows = new_rows(chosen, tables, options.keep_seen or options.part in ("train", "val"))
    scored, per = chosen.only(rows, "Seen in training, or of such a lesion or patient"), labels.per
    note_foreign(scored, cancers)
    note_absent_classes(scored.take(np.flatnonzero(scored.in_own_classes())))
    cases = []
    for name, whole in tables.items():
        table = without_truth(whole.take(rows), scored.targets, costs, name)
        if strange := table.unfamiliar():
            model = model_of(name, tables)
            notes.warn(
                f"{model} marked {len(strange):,} of the scored {per}s as out of distribution: {listing(strange, 3)}.",
                public=f"{model} marked {len(strange):,} of the scored {per}s as out of distribution.",
            )
        note_zeros(table, name)
        if table.floors:
            notes.remark(f"{name}: {floors_sentence(table.floors)}")
        read, table = table, with_decisions(table, costs, has_costs, name)
        is_ours = name in remade or table.decisions not in (read.decisions, read.diagnoses)
        try:
            own = replace(make_cases(scored, table, costs, deciding.name if is_ours else ""), refer=options.refer)
        except DermtailError as error:
            raise DermtailError(f"{name}: {error}") from error
        own = replace(own, threshold_set_here=options.part == "val" and table.referral is not None)
        cases.append(_with_referrals(own, name))
    progress(Step("Joining the tables", 4, 4))
    training = labels.take(split.rows("train")) if split and len(split.rows("train")) else labels
    title = f"The {options.part or 'test'} set" if split else f"Scored {per}s"
    pictures = {}
    if known.images is not None and known.owners is not None:
        pictures = {labels.ids[row]: image for row, image in zip(known.owners, known.images.ids, strict=True)}
    counts, flow = training.counts_of(classes), flow_of(scored, known.images)
    return Aligned(cases, malignant, counts, split, len(chosen) - len(rows), title, pictures, flow)


def _with_referrals(cases: Cases, name: str) -> Cases:
    """A table without referrals gets a threshold from its own rows, if a target was asked for."""
    table, cancers = cases.predictions, cases.costs.cancers
    if cases.refer and table.referral and table.referral.target != cases.refer:
        notes.warn(
            f"The referrals of {name} were set for a sensitivity of {table.referral.target:g}. They are judged "
            f"against {cases.refer:g} as they are.",
            public=True,
        )
    if not cases.refer or table.refer is not None or not states_risks(table.probabilities):
        return cases
    referral = set_referral(cases.labels, risk_of(table.probabilities, table.classes, cancers), cancers, cases.refer)
    if referral is None:
        return cases
    notes.warn(
        f"{name} has no column 'refer', so its threshold is set on the scored rows, and they can't prove it. "
        "`dermtail fuse` sets a threshold on any table's validation rows.",
        public=True,
    )
    return replace(cases, predictions=table.with_cancers(cancers, referral), threshold_set_here=True)


def _read_truth(truth: Sequence[TablePlace], tables: Mapping[str, _Outline], options: CaseOptions) -> _Truth:
    per, of_lesions = CaseColumns(options.per).per, [name for name, table in tables.items() if table.per == "lesion"]
    if of_lesions and per != "lesion":
        notes.remark(f"The rows of {listing(of_lesions)} are lesions, so each lesion is scored once (--per lesion).")
        per = "lesion"
    lesion_reading = keyed_by_lesion(truth, options.reading) if per == "lesion" else None
    predicted = [name for table in tables.values() for name in table.classes]
    traits = [options.by] if isinstance(options.by, str) else options.by
    labels = read_truth(truth, lesion_reading or options.reading, predicted, traits)
    if lesion_reading:
        labels = replace(labels, per="lesion")
    split = _read_split(labels, options)
    labels = split.labels if split else labels
    # The truth may give the lesions' ids under any heading.
    same_ids = len(of_lesions) == len(tables) and not set(labels.ids).isdisjoint(tables[of_lesions[0]].ids)
    if per == "image" or lesion_reading or (same_ids and labels.lesions is None):
        return _Truth(labels, split)
    cases = lesions_of(labels, truth, options.reading)
    lesions = cases.labels(labels)
    note_mixed_traits(labels, lesions, cases.owners)
    return _Truth(lesions, split and Split(lesions, cases.parts(split.parts)), labels, cases.owners)


def _in_rows(
    name: str, table: Predictions, truth: _Truth, rows: Ints, costs: Costs, options: CaseOptions
) -> Predictions:
    """A table of images as one of these rows' lesions, if lesions are scored."""
    if truth.images is None or truth.owners is None or table.per == "lesion":
        return table
    if set(truth.images.ids).isdisjoint(table.ids) and not set(truth.labels.ids).isdisjoint(table.ids):
        return replace(table, per="lesion")
    wanted = truth.images.take(np.flatnonzero(np.isin(truth.owners, rows)))
    images, matched = matched_rows(wanted, {name: table}, options.skip_bad)
    owner_of = dict(zip(truth.images.ids, truth.owners.tolist(), strict=True))
    return pooled(matched[name], truth.labels.ids, np.array([owner_of[i] for i in images.ids]), costs, name)


def _read_split(labels: Labels, options: CaseOptions) -> Split | None:
    path, part, encodings = options.split, options.part or "test", options.reading.encodings
    if part not in PARTS:
        raise DermtailError(f"There is no set '{part}'. {suggestion(part, PARTS)}")
    if path is not None:
        if options.skip_bad:
            labels = listed_rows(labels, IdIndex(read_parts(path, encodings)[0], path), "set")
        split = Split(labels, parts_of(path, labels, encodings))
    elif labels.parts is not None and (options.part or (_trains_on_some(labels.parts) and not options.keep_seen)):
        notes.remark(
            f"The truth has its own split, so only its '{part}' set is scored. --part chooses another; --keep-seen "
            "alone scores every row.",
            public=True,
        )
        path, split = "The truth's own split", Split(labels, np.where(labels.parts < 0, 2, labels.parts))
    elif options.part is not None:
        raise DermtailError("--part names a set of a split. Give the split with --split.")
    else:
        return None
    if not len(split.rows(part)):
        raise DermtailError(f"{path} puts no labelled {labels.per} in the set '{part}'. Choose another with --part.")
    if leak := split.leak():
        if not options.allow_leak:
            raise DermtailError(f"{path}: {leak} To get its optimistically biased figures, add --allow-leak.")
        notes.warn(leak, public=split.leak(examples=False) or False)
    return split


def _trains_on_some(parts: Ints) -> bool:
    return bool((parts == 0).any() and (parts > 0).any())
