"""The fusion rules as scikit-learn classifiers."""

from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dermtail.data.arrays import Floats, Ints
from dermtail.data.predictions import sum_tolerance
from dermtail.errors import DermtailError, listing
from dermtail.fusion.costs import Costs, align_costs, load_costs
from dermtail.fusion.pooling import row_slices
from dermtail.fusion.rules import Rule, fit_fusion
from dermtail.notes import Notes

Cost = str | Path | pd.DataFrame | ArrayLike


class _Fusion(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """``X`` holds the members' probabilities: ``[row, member, class]``, or their tables side by side.

    ``classes`` names the class axis of ``X``; by default it is the sorted labels of ``y``. As everywhere in
    scikit-learn, ``classes_`` is sorted, and orders the columns of ``predict_proba``.
    """

    _rule: ClassVar[Rule]

    def __init__(self, *, classes: ArrayLike | None = None) -> None:
        self.classes = classes

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on rows that no member trained on. Rows that share a value in ``groups`` are one lesion."""
        y = np.asarray(y)
        given = np.unique(y) if self.classes is None else np.asarray(self.classes)
        names = [str(name) for name in given]
        members = _as_members(X, len(given))
        lesions = np.arange(len(members)) if groups is None else _numbered(groups)
        if y.shape != (len(members),) or lesions.shape != y.shape or not len(y):
            raise DermtailError(f"X has {len(members)} rows. y and groups must have one value for each, and not none.")
        targets, self._labels = _targets(y, given)
        self._costs = _as_costs(getattr(self, "cost", "balanced"), names)
        self._fusion = fit_fusion(members, targets, lesions, self._costs, self._rule)
        self.classes_ = np.sort(self._labels)
        self.weights_ = np.array(self._fusion.pooling.shares)
        self.pooling_ = self._fusion.winner
        self.reason_ = self._fusion.reason()
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self._probabilities(X)[:, np.argsort(self._labels)]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The decisions: labels or, under a cost table with actions, the names of its columns."""
        probabilities = self._probabilities(X)
        decisions = self._fusion.decide(probabilities, self._costs)
        return (np.array(self._costs.choices) if self._costs.has_actions else self._labels)[decisions]

    def _probabilities(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        members = _as_members(X, len(self._labels))
        if members.shape[1] != len(self.weights_):
            raise DermtailError(f"X has {members.shape[1]} members. The fusion was fitted on {len(self.weights_)}.")
        return self._fusion.probabilities([members])


class VoteFusion(_Fusion):
    """The class that most members call; in a tie, the first in ``X``."""

    _rule = "vote"


class AverageFusion(_Fusion):
    """The largest mean probability."""

    _rule = "average"


class ActiveFusion(_Fusion):
    """AF: members are weighed by their held-out record, and by how sure they are of each image."""

    _rule = "af"


class _CostFusion(_Fusion):
    """``cost`` is a name, a file, a data frame with the true class as its index, or a matrix in the order of ``X``."""

    def __init__(self, cost: Cost = "balanced", *, classes: ArrayLike | None = None) -> None:
        super().__init__(classes=classes)
        self.cost = cost


class CostSensitiveFusion(_CostFusion):
    """CS-AF: as AF, with each member's record priced by ``cost``, a square table of positive costs."""

    _rule = "cs-af"

    def __init__(self, cost: Cost = "csaf-a", *, classes: ArrayLike | None = None) -> None:
        super().__init__(cost, classes=classes)


class AutoFusion(_CostFusion):
    """Pool as cross-validation advises, calibrate, and decide at the least expected ``cost``."""

    _rule = "auto"


def _numbered(groups: ArrayLike) -> Ints:
    """A missing group is a group of its own."""
    numbers = pd.factorize(np.asarray(groups))[0]
    return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)


def _targets(y: NDArray[Any], classes: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """Each label's position on the class axis, and the label that stands for each position."""
    if not pd.Index(classes).is_unique or len(classes) < 2:
        raise DermtailError(f"The classes are {listing(classes)}. There must be at least two, each named once.")
    targets = pd.Index(classes).get_indexer(pd.Index(y))
    if (targets >= 0).all():
        return targets, classes
    # cross_val_predict replaces labels by their sorted positions, which are clear only if the classes are sorted.
    if y.dtype.kind in "iu" and classes.dtype.kind in "OU" and np.isin(y, np.arange(len(classes))).all():
        if (classes == np.sort(classes)).all():
            return y, np.arange(len(classes))
        raise DermtailError("y holds numbers, and the classes are names out of order. Give y as names, or sort them.")
    raise DermtailError(f"y holds {listing(np.unique(y[targets < 0]))}, and the classes are {listing(classes)}.")


def _as_members(X: ArrayLike, n_classes: int) -> Floats:
    members = np.asarray(X)
    if members.ndim == 2 and members.shape[1] % n_classes == 0:
        members = members.reshape(len(members), -1, n_classes)
    if members.ndim != 3 or members.shape[2] != n_classes or not members.shape[1]:
        raise DermtailError(
            f"X has the shape {members.shape}, and must be [row, member, class] with {n_classes} classes. "
            "If y lacks a class, name them all with classes=[...]."
        )
    members = members if members.dtype.kind == "f" else members.astype(float)
    ones, tolerance = np.ones(n_classes, members.dtype), sum_tolerance(n_classes)
    for rows in row_slices(members):
        piece = members[rows]
        sums = piece.reshape(-1, n_classes) @ ones
        if not (piece.min() >= 0 and sums.min() >= 1 - tolerance and sums.max() <= 1 + tolerance):
            row, member = np.argwhere(~((piece.min(axis=2) >= 0) & (abs(piece.sum(axis=2) - 1) < tolerance)))[0]
            raise DermtailError(
                f"X, row {rows.start + row}, member {member}: {piece[row, member]} are not probabilities. "
                "Apply a softmax to logits, and remove any NaN."
            )
    return members


def _as_costs(cost: Cost, classes: list[str]) -> Costs:
    if isinstance(cost, str | Path):
        return load_costs(cost, classes, Notes())
    values = np.asarray(cost, dtype=float)
    side, top = (list(map(str, axis)) for axis in cost.axes) if isinstance(cost, pd.DataFrame) else (classes, classes)
    if values.shape != (len(side), len(top)) or not np.isfinite(values).all():
        raise DermtailError(f"The cost must hold {len(side)} × {len(top)} finite numbers; its shape is {values.shape}.")
    return align_costs("the cost table", side, top, values, classes, Notes())
