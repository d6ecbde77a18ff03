"""How a model does on each source's cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.plain import plain
from dermtail.evaluation.sample import Sample
from dermtail.evaluation.scores import Scores, score
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.prevalence import counted_mix


@dataclass(frozen=True)
class OwnMix:
    """The calibration of a source's probabilities, once they are moved to its own prevalence."""

    calibration_slope: Estimate
    calibration_error: Estimate
    brier: Estimate


@dataclass(frozen=True)
class SourceScores:
    """``scores`` are for a model that isn't told the source. A held-out source has no ``own_mix``."""

    scores: Scores
    own_mix: OwnMix | None

    def to_dict(self) -> dict[str, Any]:
        return self.scores.to_dict() | {"own_mix": plain(self.own_mix)}


def score_sources(
    cases: Cases, mix: Floats | None, counts: Mapping[str, Mapping[str, int]], malignant: Sequence[str]
) -> dict[str, SourceScores]:
    """The probabilities assume the class ``mix``. ``counts`` has the classes of each source that made the model."""
    classes, found = cases.labels.classes, {}
    training_counts = np.array([sum(own[name] for own in counts.values()) for name in classes])
    for source, rows in cases.labels.by_source().items():
        own, own_mix = cases.take(rows), None
        if mix is not None and source in counts:
            prevalence = counted_mix(np.array([counts[source][name] for name in classes]))
            moved = change_prevalence(own.predictions.probabilities, mix, prevalence)
            sample = Sample.of(replace(own, predictions=replace(own.predictions, probabilities=moved)))
            figures = (sample.calibration_slope(), sample.calibration_error(), sample.brier())
            own_mix = OwnMix(*(figure.estimate() for figure in figures))
        found[source] = SourceScores(score(own, training_counts, malignant), own_mix)
    return found
