"""Comparing poolings by cross-validation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.apportion import apportion
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.errors import DermtailError
from dermtail.fusion.calibration import MANY_CLASSES, Calibration, fit_calibration, floored_log, normalised
from dermtail.fusion.pooling import Pooling
from dermtail.progress import Progress, Step

FOLDS = 5
NEGLIGIBLE_GAIN = 1e-4

# A lead of this many standard errors, over this many groups, is not one that the remaining folds could turn.
_CLEAR_LEAD = 8
_GROUPS_FOR_A_CLEAR_LEAD = 1000

PoolingFit = Callable[[Floats, Ints], Pooling]


@dataclass(frozen=True)
class Trial:
    """A candidate pooling's cross-validated log loss, its gain on the average, and the gain's standard error."""

    name: str
    loss: float
    gain: float
    standard_error: float


def make_folds(members: Floats, targets: Ints, groups: Ints, seed: int) -> list[Bools]:
    """Grouped, stratified folds. Groups are ranked by their content, so the order of the rows changes nothing."""
    _, groups = np.unique(groups, return_inverse=True)
    if not groups.any():
        raise DermtailError("One validation lesion can't both fit and score a fusion. Give more of them.")
    content = np.bincount(groups, members[np.arange(len(targets)), :, targets].mean(axis=1, dtype=float))
    ranks = np.argsort(np.argsort(content.round(10), kind="stable"))
    folds = apportion(targets, ranks[groups], [1] * FOLDS, seed)
    if len(np.unique(folds)) == 1:
        folds = groups % FOLDS
    return [folds == fold for fold in np.unique(folds)]


def reported(folds: Sequence[Bools], task: str, progress: Progress) -> Iterator[Bools]:
    """The folds, with a step of progress before each and after the last."""
    for done, held in enumerate(folds):
        progress(Step(task, done, len(folds)))
        yield held
    progress(Step(task, len(folds), len(folds)))


def try_poolings(
    candidates: Mapping[str, PoolingFit],
    members: Floats,
    targets: Ints,
    groups: Ints,
    progress: Progress,
    winner_only: bool,
    ratios: Floats | None = None,
) -> tuple[Trial, ...]:
    """Score each candidate, calibrated, on the rows that it was not fitted on. The first must be the average.

    With ``winner_only`` and many classes, the trials end at the first fold after which one has a clear lead. With
    ``ratios``, each row is fitted and scored under the prevalence of its own source.
    """
    folds = make_folds(members, targets, groups, seed=0)
    many_classes = members.shape[2] >= MANY_CLASSES
    precision: type[np.floating] = np.float64
    if many_classes:
        # The trials only choose the pooling, and rounding moves their losses by far less than a negligible gain.
        precision = np.float32
        members = np.ascontiguousarray(members, precision)
    losses, seen = np.empty((len(candidates), len(targets))), np.zeros(len(targets), dtype=bool)
    near: dict[int, Calibration] = {}  # Each candidate's fit in the last fold shortens its search in the next.
    for held in reported(folds, "Comparing ensembles", progress):
        fitting, known, scoring = members[~held], targets[~held], members[held]
        known_ratios = None if ratios is None else ratios[~held]
        scored: dict[Pooling, Floats] = {}  # A subset that takes every member is the average again.
        for at, fit in enumerate(candidates.values()):
            fitted = fit(fitting, known)
            if fitted not in scored:
                near[at] = fit_calibration(fitted(fitting, precision), known, near.get(at), known_ratios)
                calibrated = near[at](fitted(scoring, precision))
                if ratios is not None:
                    calibrated = normalised(calibrated * ratios[held])
                scored[fitted] = -floored_log(calibrated[np.arange(len(scoring)), targets[held]])
            losses[at, held] = scored[fitted]
        seen |= held
        if winner_only and many_classes and _has_clear_leader(losses[:, seen], groups[seen]):
            break
    trials = []
    for name, loss in zip(candidates, losses[:, seen], strict=True):
        gains = losses[0, seen] - loss
        trials.append(Trial(name, float(loss.mean()), float(gains.mean()), standard_error(gains, groups[seen])))
    return tuple(trials)


def _has_clear_leader(losses: Floats, groups: Ints) -> bool:
    """Whether one of ``[candidate, row]`` is far ahead of every other."""
    if len(np.unique(groups)) < _GROUPS_FOR_A_CLEAR_LEAD:
        return False
    leader = losses.mean(axis=1).argmin()
    leads = np.delete(losses, leader, axis=0) - losses[leader]
    return all(lead.mean() > _CLEAR_LEAD * max(standard_error(lead, groups), NEGLIGIBLE_GAIN) for lead in leads)


def standard_error(values: Floats, groups: Ints) -> float:
    """Of the rows' mean, where the groups are independent and their rows are not."""
    _, groups = np.unique(groups, return_inverse=True)
    return float(np.linalg.norm(np.bincount(groups, values - values.mean())) / len(values))
