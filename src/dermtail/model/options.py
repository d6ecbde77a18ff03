"""What one use of a model changes of its decisions, and the rule that follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.malignant import known_cancers, malignant_classes
from dermtail.data.names import among, name_key, positions
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.isic import is_milk10k
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.costs import CANCER_FIRST, MACRO_F1, Costs, error_costs, load_objective
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.macro_f1 import macro_f1_costs
from dermtail.fusion.prevalence import Prevalence, counted_mix, load_prevalence
from dermtail.model.folder import ModelFolder
from dermtail.model.manifest import Manifest
from dermtail.model.policy import Policy

_NOT_WITH_ISIC = "--isic writes no decisions and takes an even prevalence. Drop it, or the other options."


@dataclass(frozen=True)
class DecisionOptions:
    """What one use changes of the model's own costs, prevalence and classes, and any coverage or floors."""

    cost: TableInput | None = None
    rewards: TableInput | None = None
    prevalence: Prevalence | None = None
    coverage: float | None = None
    min_sensitivity: Mapping[str, float] = field(default_factory=dict)
    class_map: ClassMap = field(default_factory=lambda: ClassMap({}))
    encodings: Encodings = UTF8
    isic: bool = False
    malignant: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.isic and (self.recosted or self.has_guarantees):
            raise DermtailError(_NOT_WITH_ISIC)

    @property
    def recosted(self) -> bool:
        return self.cost is not None or self.rewards is not None

    @property
    def has_guarantees(self) -> bool:
        return self.coverage is not None or bool(self.min_sensitivity)


def decision_rules(folder: ModelFolder, options: DecisionOptions) -> list[DecisionRule]:
    """One for each pattern of inputs; they differ only in their floors and sets.

    A guarantee that can't be kept is refused here, before any network runs.
    """
    manifest, class_map = folder.manifest, options.class_map
    class_map.check(manifest.classes)
    classes, calibration = class_map.merge(manifest.classes)[0], manifest.fusion.calibration
    if calibration is None and (options.recosted or options.prevalence is not None):
        raise DermtailError(
            f"Other costs or another prevalence need calibrated probabilities, and the rule of {folder.path} is "
            f"'{manifest.fusion.rule}'. Fuse its members again with `dermtail fuse --rule auto`."
        )
    for_milk10k = options.isic and is_milk10k(classes, manifest.cases.per)
    if options.isic and options.prevalence is not None and not for_milk10k:
        raise DermtailError(_NOT_WITH_ISIC)
    if options.recosted:
        costs = load_objective(options.cost, classes, options.rewards, options.encodings)
    elif for_milk10k and calibration:
        costs = load_objective(MACRO_F1, classes, None, options.encodings)
    else:
        costs = _own_costs(manifest, classes)
        if costs.name == "balanced" and calibration and manifest.cancers() and not options.isic:
            notes.remark(
                "Under this model's costs, balanced, a probable cancer can be predicted as benign. --cost cancer-first "
                "prevents that."
            )
    mix = None if calibration is None else class_map.summed(np.array(calibration.prevalence), manifest.classes)
    rule = DecisionRule(costs, mix)
    if options.prevalence is not None:
        rule = replace(rule, prevalence=_prevalence(manifest, options.prevalence, options))
    if costs.name == MACRO_F1 and mix is not None:
        rule = replace(rule, costs=_tuned_for_macro_f1(folder, options, mix, rule.prevalence))
    rule = replace(rule, costs=rule.costs.with_cancers(_cancers(manifest, options)))
    if not options.isic:
        rule = _with_own_policy(rule, folder, options)
    patterns = range(len(manifest.all_patterns()))
    if not options.has_guarantees:
        return [rule for _ in patterns]
    return [_with_guarantees(rule, folder, pattern, options) for pattern in patterns]


def _with_own_policy(rule: DecisionRule, folder: ModelFolder, options: DecisionOptions) -> DecisionRule:
    """The stored threshold is set again if the risk has another meaning. Floors that are given replace the stored."""
    manifest, stored = folder.manifest, folder.manifest.referral
    classes, places = options.class_map.merge(manifest.classes)
    if manifest.floors and not options.min_sensitivity:
        own = places[np.array(positions(list(manifest.floors), manifest.classes))]
        floors = {classes[at]: level for at, level in zip(own, manifest.floors.values(), strict=True)}
        rule = rule.with_floors(folder.held_out(options.class_map), floors)
    if stored is None:
        return rule
    if not 0 < len(rule.costs.cancers) < len(classes):
        notes.warn("The cancers are not told from the benign classes here, so there is no column 'refer'.")
        return rule
    if rule.prevalence is None and not options.malignant:
        return replace(rule, referral=stored)
    return Policy(stored.target).fitted(rule, folder.held_out(options.class_map))


def _cancers(manifest: Manifest, options: DecisionOptions) -> tuple[str, ...]:
    """An earlier release's costs have no list, and its own took every unknown name for benign."""
    own, classes = manifest.cancers(), manifest.classes
    if options.malignant or (not manifest.costs.cancers and own == malignant_classes(classes)):
        own = known_cancers(classes, options.malignant)
    return options.class_map.merged_cancers(own, classes)


def _tuned_for_macro_f1(folder: ModelFolder, options: DecisionOptions, mix: Floats, new_mix: Floats | None) -> Costs:
    """For one source's prevalence, on that source's own validation rows."""
    held_out, source = folder.held_out(options.class_map), source_named(folder.manifest, options.prevalence)
    labels, probabilities = held_out.labels, held_out.probabilities
    if new_mix is None or source not in labels.by_source():
        return macro_f1_costs(labels.classes, probabilities, mix, new_mix)
    own = change_prevalence(probabilities[labels.by_source()[source]], mix, new_mix)
    return macro_f1_costs(labels.classes, own, new_mix)


def source_named(manifest: Manifest, prevalence: Prevalence | None) -> str | None:
    """The source whose prevalence is asked for. A file of the same name comes first."""
    if not isinstance(prevalence, str | Path) or Path(prevalence).is_file():
        return None
    return next((name for name in manifest.sources if name_key(name) == name_key(str(prevalence))), None)


def _prevalence(manifest: Manifest, prevalence: Prevalence, options: DecisionOptions) -> Floats:
    if source := source_named(manifest, prevalence):
        counts = np.array([manifest.sources[source][name] for name in manifest.classes])
        return options.class_map.summed(counted_mix(counts), manifest.classes)
    if manifest.sources and isinstance(prevalence, str | Path) and not Path(prevalence).exists():
        raise DermtailError(f"--prevalence {prevalence} is neither a file nor a source: {listing(manifest.sources)}.")
    return load_prevalence(prevalence, options.class_map.merge(manifest.classes)[0], options.encodings)


def _with_guarantees(rule: DecisionRule, folder: ModelFolder, pattern: int, options: DecisionOptions) -> DecisionRule:
    held_out = for_floors = folder.held_out(options.class_map, pattern)
    labels = held_out.labels
    notes.remark(
        f"Conformal sets and floors are approximate: the validation {labels.unit}s that set their thresholds "
        f"also fitted the fusion. They hold on average, for new {labels.per}s like those."
    )
    absent = [name for name, count in zip(labels.classes, labels.counts(), strict=True) if not count]
    if folder.manifest.patterns and any(among(absent, list(options.min_sensitivity))):
        for_floors, inputs = folder.held_out(options.class_map), folder.manifest.patterns[pattern].inputs
        notes.warn(
            f"No validation {labels.per} of {listing(absent)} has {listing(inputs)}. For cases with just those inputs, "
            "the floors come from all the validation cases, and may not hold."
        )
    if options.min_sensitivity:
        rule = rule.with_floors(for_floors, options.min_sensitivity)
    return rule if options.coverage is None else rule.with_sets(held_out, options.coverage)


def _own_costs(manifest: Manifest, classes: tuple[str, ...]) -> Costs:
    """The model's own costs, for its classes after any renaming."""
    own = manifest.costs
    if len(classes) == len(own.classes):
        names = dict(zip(own.classes, classes, strict=True))
        return replace(own, classes=classes, choices=tuple(names.get(choice, choice) for choice in own.choices))
    if len(classes) < 2:
        raise DermtailError("--map leaves only one class, and so nothing to decide. Merge fewer.")
    if own.name in (CANCER_FIRST, MACRO_F1):
        return replace(error_costs(classes, balanced=True), name=own.name)
    if own.name in ("balanced", "accuracy") or manifest.fusion.calibration is None:
        return error_costs(classes, own.balanced)
    raise DermtailError(f"The costs '{own.name}' don't price merged classes. Give --cost for {listing(classes)}.")
