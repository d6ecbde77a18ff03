"""The models of ``study sources``. Each trains the whole recipe on some of the sources, and all share one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.sources.mixes import check_comparable
from dermtail.data.split import Fold
from dermtail.errors import DermtailError, listing
from dermtail.fusion.costs import error_costs
from dermtail.fusion.pattern_fits import fit_patterns
from dermtail.pipeline.plan import Plan
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.progress import silent
from dermtail.training.execution.study_store import StudyStore
from dermtail.training.execution.tasks import TrainingTask, tasks_for
from dermtail.training.loop import divergence_warning
from dermtail.training.sampling import class_shares
from dermtail.training.settings import MemberSettings

_LEAST_HELD_OUT = 5


@dataclass(frozen=True)
class Arm:
    """One row of the study's table. ``key`` names its files."""

    key: str
    title: str
    sources: tuple[str, ...]
    source_mix: str = "own"


def arms_for(sources: Sequence[str]) -> list[Arm]:
    """Each source alone, all but each, and all together with and without the adjustment for each one's class mix."""
    arms = [Arm(f"only-{name}", name, (name,)) for name in sources]
    if len(sources) > 2:
        for name in sources:
            arms.append(Arm(f"without-{name}", f"All but {name}", tuple(each for each in sources if each != name)))
    pooled = Arm("all-pooled", "All, as one data set", tuple(sources), "pooled")
    return [*arms, pooled, Arm("all", "All, each by its own mix", tuple(sources))]


@dataclass(frozen=True)
class ArmModel:
    """``labels`` has every row, but only the classes that the arm can learn, and true classes only in its ``folds``.

    ``others`` are the other rows that are scored.
    """

    arm: Arm
    labels: Labels
    folds: Sequence[Fold]
    others: Ints
    members: Mapping[str, MemberSettings]

    def tasks(self, plan: Plan, store: StudyStore) -> list[TrainingTask]:
        run = plan.recipe.run.model_copy(update={"source_mix": self.arm.source_mix})
        return tasks_for(self.members, run, replace(plan.dataset, labels=self.labels), self.folds, self.others, store)

    def predict(self, plan: Plan, store: StudyStore) -> dict[str, Predictions]:
        """The held-out rows of every source under ``val``, and the test part under ``test``, in all the classes.

        A held-out row is predicted by the networks of its own fold, whether or not the arm trained on its source.
        """
        held_out, others = self._member_probabilities(store)
        own = np.sort(np.concatenate([fold.held_out for fold in self.folds]))
        labels, costs = self.labels.take(own), error_costs(self.labels.classes, balanced=True)
        stack = Stack(labels, list(self.members), [held_out[own]])
        (fit,) = fit_patterns(stack, costs, "auto", silent, self.arm.source_mix == "own")

        def fused(rows: Ints, folds: Sequence[Floats]) -> Predictions:
            return fit.pattern.fusion.predict([self.labels.ids[row] for row in rows.tolist()], folds, costs)

        held_by, val = plan.held_by()[self.others], fit.crossed(stack, costs)
        if len(at := np.flatnonzero(held_by)):
            foreign = fused(self.others[at], [others[held_by[at] - 1, at]])
            val = Predictions.join([val, foreign]).take(np.argsort(np.r_[own, self.others[at]]))
        tables = {"val": val}
        if len(at := np.flatnonzero(held_by == 0)):
            tables["test"] = fused(self.others[at], list(others[:, at]))
        return {part: _in_classes(table, plan.dataset.labels.classes) for part, table in tables.items()}

    def _member_probabilities(self, store: StudyStore) -> tuple[Floats, Floats]:
        """``[row, member, class]`` for the arm's held-out rows, and ``[fold, other row, member, class]``."""
        shape = (len(self.members), len(self.labels.classes))
        held_out, others = np.empty((len(self.labels), *shape)), np.empty((len(self.folds), len(self.others), *shape))
        for at, name in enumerate(self.members):
            for number, fold in enumerate(self.folds):
                result = store.read(name, number)
                assert result is not None
                held_out[fold.held_out, at], others[number, :, at] = result.val, result.test
                if result.diverged:
                    notes.warn(divergence_warning(name))
        return held_out, others


def design_model(arm: Arm, plan: Plan) -> ArmModel | None:
    """``None``, with a warning, if the arm's sources can't train and calibrate a model."""
    try:
        return _designed(arm, plan)
    except DermtailError as error:
        notes.warn(f"The row '{arm.title}' is left out. {error}")
        return None


def _designed(arm: Arm, plan: Plan) -> ArmModel:
    labels = plan.dataset.labels
    assert labels.sources is not None
    own = np.isin(labels.sources, arm.sources)
    learned = np.all([labels.take(fold.train[own[fold.train]]).counts() > 0 for fold in plan.folds], axis=0)
    if learned.sum() < 2:
        raise DermtailError("It has training images of fewer than two classes.")
    own &= learned[labels.targets]
    folds = [Fold(fold.train[own[fold.train]], fold.held_out[own[fold.held_out]]) for fold in plan.folds]
    held_out = own & (plan.held_by() > 0)
    if len(np.unique(labels.groups[held_out])) < _LEAST_HELD_OUT or not all(len(fold.held_out) for fold in folds):
        raise DermtailError(f"It has too few held-out {labels.unit}s to calibrate on.")
    classes = tuple(name for name, is_learned in zip(labels.classes, learned, strict=True) if is_learned)
    arm_labels = replace(labels, classes=classes, targets=np.where(own, learned.cumsum()[labels.targets] - 1, 0))
    if arm.source_mix == "own":
        check_comparable(arm_labels.take(np.flatnonzero(own)), advise=False)
    members = _members(arm, plan, classes)
    if unknown := [name for name in labels.classes if name not in classes]:
        notes.warn(
            f"The model '{arm.title}' has too few training images of {listing(unknown, 30)} to learn, or none, and "
            "misses every such image. To compare on the shared classes alone, leave the others out with --drop."
        )
    scored = np.r_[np.flatnonzero(plan.held_by()), plan.split.rows("test")]
    return ArmModel(arm, arm_labels, folds, np.setdiff1d(scored, np.flatnonzero(held_out)), members)


def _members(arm: Arm, plan: Plan, classes: tuple[str, ...]) -> dict[str, MemberSettings]:
    """The recipe's members whose class distribution these classes allow."""
    members = {}
    for name, member in plan.recipe.members.items():
        cancers = [each for each in malignant_classes(plan.dataset.labels.classes, member.malignant) if each in classes]
        own = member.model_copy(update={"malignant": tuple(cancers)})
        if member.distribution <= 2 or (cancers and class_shares(own, classes) is not None):
            members[f"{arm.key}/{name}"] = own
    if not members:
        raise DermtailError("The recipe's members need both malignant and benign classes.")
    return members


def _in_classes(table: Predictions, classes: tuple[str, ...]) -> Predictions:
    probabilities = np.zeros((len(table), len(classes)))
    probabilities[:, [classes.index(name) for name in table.classes]] = table.probabilities
    return replace(table, classes=classes, probabilities=probabilities)
