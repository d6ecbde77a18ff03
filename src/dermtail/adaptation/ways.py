"""The three ways of adapting, from the simplest: leaving the model alone, recalibrating it, and tuning its heads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dermtail.adaptation.fits import Adjustment, Evidence, fit_adjustment
from dermtail.data.arrays import Floats, Ints
from dermtail.data.dataset import Dataset
from dermtail.data.labels.labels import Labels
from dermtail.data.sources.mixes import mix_ratios
from dermtail.fusion.calibration import Calibration, floored_log, normalised
from dermtail.fusion.patterns import Pattern, choose_patterns, fuse_by_pattern
from dermtail.fusion.prevalence import counted_mix

if TYPE_CHECKING:
    from dermtail.adaptation.heads import LocalHeads, Tuning

UNCHANGED, RECALIBRATED, TUNED = "unchanged", "recalibrated", "tuned"

_LEAST_SLOPE = 0.25
"""The heads' corrections are divided by the calibration's slope, and must stay within the probabilities' floor."""


@dataclass(frozen=True)
class Adapted:
    """The fusions for the local class ``mix``, and any tuning of the heads."""

    patterns: Sequence[Pattern]
    mix: Floats
    tuning: "Tuning | None" = None


@dataclass(frozen=True)
class Clinic:
    """The local cases, the model's ``patterns``, and what its members say: each fold's ``[case, member, class]``.

    A model fused from tables has no ``heads``.
    """

    dataset: Dataset
    patterns: Sequence[Pattern]
    members: Sequence[Floats]
    heads: "LocalHeads | None"

    @property
    def labels(self) -> Labels:
        return self.dataset.labels

    @property
    def added(self) -> int:
        """How many classes are new to the model."""
        return len(self.labels.classes) - int(self.members[0].shape[2])

    def ways(self) -> tuple[str, ...]:
        if self.added:
            return (TUNED,)
        return (UNCHANGED, RECALIBRATED, TUNED) if self.heads else (UNCHANGED, RECALIBRATED)

    def mix_ratios(self, rows: Ints) -> Floats:
        """``[row, class]``: the prevalence of each row's source over that of all these rows; ones for one source."""
        own = self.labels.take(rows)
        ratios = mix_ratios(own.source_numbers(), own.targets, len(own.classes))
        return np.ones((len(rows), len(own.classes))) if ratios is None else ratios

    def before(self) -> tuple[Floats, Floats]:
        """The model's probabilities, which are 0 for a new class, and the prevalence that they assume."""
        probabilities = fuse_by_pattern(self.patterns, self._chosen(), self.members)
        mix = np.array(_calibration(self.patterns[0]).prevalence)
        return np.pad(probabilities, ((0, 0), (0, self.added))), np.pad(mix, (0, self.added), constant_values=1e-9)

    def probabilities(self, adapted: Adapted, rows: Ints, pattern: int | None = None) -> Floats:
        """``[row, class]``, each row by the pattern of its own inputs, or all by one ``pattern``."""
        chosen = self._chosen()[rows] if pattern is None else np.full(len(rows), pattern)
        return fuse_by_pattern(adapted.patterns, chosen, self.of_members(adapted, rows))

    def of_members(self, adapted: Adapted, rows: Ints) -> list[Floats]:
        """Each fold's ``[row, member, class]``."""
        if self.heads and adapted.tuning:
            return self.heads.probabilities(adapted.tuning, rows)
        return [fold[rows] for fold in self.members]

    def adapt(self, way: str, rows: Ints) -> Adapted:
        """Fitted on these rows. Every way takes their prevalence."""
        mix = counted_mix(self.labels.take(rows).counts())
        patterns = [_with_classes(each, self.added) for each in self.patterns]
        adapted = Adapted([_recalibrated(each, 1.0, np.zeros(len(mix)), mix) for each in patterns], mix)
        if way == UNCHANGED:
            return adapted
        if way == TUNED and self.heads:
            adapted = replace(adapted, tuning=self.heads.recentred(rows))
        fit = fit_adjustment(self._evidence(adapted, rows))
        adapted = replace(adapted, patterns=[_recalibrated(each, fit.slope, fit.offsets, mix) for each in patterns])
        return adapted if way == RECALIBRATED else self._corrected(adapted, rows)

    def _corrected(self, adapted: Adapted, rows: Ints) -> Adapted:
        """Each encoder gets the whole correction that its features allow, and the fusion averages those."""
        assert self.heads is not None
        assert adapted.tuning is not None
        evidence, corrections = self._evidence(adapted, rows), {}
        slope = max(_calibration(adapted.patterns[0]).slope, _LEAST_SLOPE)
        for reader, components in self.heads.components.items():
            if (own := components.present[rows]).any():
                known = replace(
                    evidence, logs=evidence.logs[own], targets=evidence.targets[own], mixes=evidence.mixes[own]
                )
                fit = fit_adjustment(known, components.scores[rows[own]])
                corrections[reader] = Adjustment(1.0, fit.offsets / slope, fit.weights / slope)
        return replace(adapted, tuning=self.heads.tuned(adapted.tuning.shifts, corrections))

    def _evidence(self, adapted: Adapted, rows: Ints) -> Evidence:
        logs = floored_log(normalised(self.probabilities(adapted, rows) / adapted.mix))
        return Evidence(logs, self.labels.targets[rows], adapted.mix * self.mix_ratios(rows), self.added)

    def _chosen(self) -> Ints:
        return choose_patterns(self.patterns, self.dataset.inputs.present())


def _calibration(pattern: Pattern) -> Calibration:
    assert pattern.fusion.calibration is not None
    return pattern.fusion.calibration


def _recalibrated(pattern: Pattern, slope: float, offsets: Floats, mix: Floats) -> Pattern:
    """The pattern's logits for an even mix, times the slope, plus the offsets, and moved to the ``mix``."""
    old = _calibration(pattern)
    moved = slope * (old.offsets - np.log(old.prevalence)) + offsets + np.log(mix)
    calibration = Calibration(slope * old.slope, tuple(moved.tolist()), tuple(mix.tolist()))
    return replace(pattern, fusion=replace(pattern.fusion, calibration=calibration))


def _with_classes(pattern: Pattern, added: int) -> Pattern:
    """A new class is pooled and calibrated as the average one is."""
    old, pooling = _calibration(pattern), pattern.fusion.pooling
    offsets = (*old.offsets, *[float(np.mean(old.offsets - np.log(old.prevalence)))] * added)
    calibration = Calibration(old.slope, offsets, (*old.prevalence, *[1.0] * added))
    if pooling.corrections is not None:
        rows = tuple((*row, *[float(np.mean(row))] * added) for row in pooling.corrections)
        pooling = replace(pooling, corrections=rows)
    return replace(pattern, fusion=replace(pattern.fusion, pooling=pooling, calibration=calibration))
