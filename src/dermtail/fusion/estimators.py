"""The fusion rules as scikit-learn classifiers."""

import re
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dermtail.data.arrays import Floats, Ints
from dermtail.data.names import name_key
from dermtail.errors import DermtailError, listing
from dermtail.fusion.costs import Costs, align_costs, load_costs
from dermtail.fusion.pooling import row_slices
from dermtail.fusion.rules import Rule, fit_fusion
from dermtail.predictions.reading import sum_tolerance

Cost = str | Path | pd.DataFrame | ArrayLike


class _Fusion(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What the estimators share: scikit-learn's interface around one rule."""

    _rule: ClassVar[Rule]

    def __init__(self, *, classes: ArrayLike | None = None) -> None:
        self.classes = classes

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on rows that no member was trained on.

        Args:
            X: The members' probabilities: `[row, member, class]`, or their tables side by side.
            y: Each row's true class.
            groups: Each row's lesion or patient, which cross-validation then keeps together.

        Returns:
            The estimator. It now has `classes_`, which is sorted; each member's `weights_`; and the `pooling_` that was
            used, with its `reason_`.

        Raises:
            DermtailError: The shapes don't match, `X` holds no probabilities, or the costs don't suit the rule.
        """
        y = np.asarray(y)
        given = np.unique(y) if self.classes is None else np.asarray(self.classes)
        names = [str(name) for name in given]
        self._names, self._members = names, None
        if isinstance(X, pd.DataFrame):
            X, self._members = _by_name(X, names, None)
        members = _as_members(X, len(given))
        lesions = np.arange(len(members)) if groups is None else _numbered(groups)
        if y.shape != (len(members),) or lesions.shape != y.shape or not len(y):
            raise DermtailError(f"X has {len(members)} rows. y and groups must have one value for each, and not none.")
        targets, self._labels = _positions(y, given)
        self._costs = _as_costs(getattr(self, "cost", "balanced"), names)
        self._fusion = fit_fusion(members, targets, lesions, self._costs, self._rule)
        self.classes_ = np.sort(self._labels)
        self.weights_ = np.array(self._fusion.pooling.shares)
        self.pooling_ = self._fusion.winner
        self.reason_ = self._fusion.reason()
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Give the fused probabilities.

        Args:
            X: The members' probabilities, as for `fit`.

        Returns:
            A `[row, class]` array, in the order of `classes_`.

        Raises:
            DermtailError: `X` has other members or classes than in `fit`.
            NotFittedError: `fit` has not been called.
        """
        return self._probabilities(X)[:, np.argsort(self._labels)]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Give the decisions.

        Args:
            X: The members' probabilities, as for `fit`.

        Returns:
            A label for each row or, under costs with actions, the name of a column of the costs.

        Raises:
            DermtailError: `X` has other members or classes than in `fit`.
            NotFittedError: `fit` has not been called.
        """
        probabilities = self._probabilities(X)
        decisions = self._fusion.decision_rule(self._costs).choose(probabilities)
        return (np.array(self._costs.choices) if self._costs.has_actions else self._labels)[decisions]

    def _probabilities(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            X, _ = _by_name(X, self._names, self._members)
        members = _as_members(X, len(self._labels))
        if members.shape[1] != len(self.weights_):
            raise DermtailError(f"X has {members.shape[1]} members. The fusion was fitted on {len(self.weights_)}.")
        return self._fusion.probabilities([members])


class VoteFusion(_Fusion):
    """Decide for the class that most members predict; in a tie, for the first in `X`.

    Args:
        classes: The names along the class axis of `X`. By default, the sorted labels of `y`.
    """

    _rule = "vote"


class AverageFusion(_Fusion):
    """Decide for the largest mean probability.

    Args:
        classes: The names along the class axis of `X`. By default, the sorted labels of `y`.
    """

    _rule = "average"


class ActiveFusion(_Fusion):
    """AF: weigh the members by their validation record, and by how sure they are of each image.

    Args:
        classes: The names along the class axis of `X`. By default, the sorted labels of `y`.
    """

    _rule = "af"


class _CostFusion(_Fusion):
    """``cost`` is a name, a file, a data frame with the true class as its index, or a matrix in the order of ``X``."""

    def __init__(self, cost: Cost = "balanced", *, classes: ArrayLike | None = None) -> None:
        super().__init__(classes=classes)
        self.cost = cost


class CostSensitiveFusion(_CostFusion):
    """CS-AF: as AF, with each member's record priced by the costs.

    Args:
        cost: A square table of positive costs: a name, a file, a data frame indexed by the true class, or a matrix in
            the order of `X`.
        classes: The names along the class axis of `X`. By default, the sorted labels of `y`.
    """

    _rule = "cs-af"

    def __init__(self, cost: Cost = "csaf-a", *, classes: ArrayLike | None = None) -> None:
        super().__init__(cost, classes=classes)


class AutoFusion(_CostFusion):
    """Pool the members as cross-validation advises, calibrate, and decide at the least expected cost.

    Args:
        cost: `"balanced"`, `"cancer-first"` (which knows the cancers by their names), `"accuracy"`, `"csaf-a"`,
            `"csaf-b"`, a file, a data frame indexed by the true class, or a matrix in the order of `X`.
        classes: The names along the class axis of `X`. By default, the sorted labels of `y`.

    Example:
        ```python
        import numpy as np
        from dermtail.fusion import AutoFusion

        rng = np.random.default_rng(0)
        X = rng.dirichlet([1, 1], size=(200, 3))  # Synthetic: 200 rows, 3 members, 2 classes.
        y = np.where(rng.random(200) < X[:, 0, 0], "mel", "nv")
        fusion = AutoFusion(cost=[[0, 10], [1, 0]]).fit(X, y)
        print(fusion.weights_, fusion.predict(X[:5]))
        ```
    """

    _rule = "auto"


def _by_name(frame: pd.DataFrame, classes: list[str], members: list[str] | None) -> tuple[Floats, list[str] | None]:
    """A data frame's values, member by member and class by class, and its members' names.

    A column is named ``class``, ``member_class`` or ``(member, class)``. Numbered columns stay where they are.
    """
    if pd.api.types.is_integer_dtype(frame.columns):
        return frame.to_numpy(), members
    keys = [name_key(name) for name in classes]
    pattern = re.compile(rf"(|.*?[\W_])({'|'.join(map(re.escape, keys))})")
    places: dict[tuple[str, str], int] = {}
    for at, column in enumerate(frame.columns):
        name = "_".join(map(str, column)) if isinstance(column, tuple) else str(column)
        if not (match := pattern.fullmatch(name_key(name))):
            raise DermtailError(
                f"X has the column {column!r}, which ends in none of the classes ({listing(classes)}). "
                "Name the columns after the classes, or give an array."
            )
        member = match[1]
        while (member, match[2]) in places:  # Tables side by side repeat the class names.
            member += "'"
        places[member, match[2]] = at
    members = members or list(dict.fromkeys(member for member, _ in places))
    wanted = [(member, key) for member in members for key in keys]
    if odd := set(wanted) ^ set(places):
        raise DermtailError(
            f"X must have a column for each member and class. Check {listing(sorted(map(''.join, odd)))}."
        )
    return frame.to_numpy()[:, [places[each] for each in wanted]], members


def _numbered(groups: ArrayLike) -> Ints:
    """A missing group is a group of its own."""
    numbers = pd.factorize(np.asarray(groups))[0]
    return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)


def _positions(y: NDArray[Any], classes: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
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
        # Read in the order of storage, which may be member by member.
        flat = (piece if piece.strides[0] > piece.strides[1] else piece.swapaxes(0, 1)).reshape(-1, n_classes)
        sums = flat @ ones
        if not (flat.min() >= 0 and sums.min() >= 1 - tolerance and sums.max() <= 1 + tolerance):
            row, member = np.argwhere(~((piece.min(axis=2) >= 0) & (abs(piece.sum(axis=2) - 1) < tolerance)))[0]
            raise DermtailError(
                f"X, row {rows.start + row}, member {member}: {piece[row, member]} are not probabilities. "
                "Apply a softmax to logits, and remove any NaN."
            )
    return members


def _as_costs(cost: Cost, classes: list[str]) -> Costs:
    if isinstance(cost, str | Path):
        return load_costs(cost, classes)
    values = np.asarray(cost, dtype=float)
    side, top = (list(map(str, axis)) for axis in cost.axes) if isinstance(cost, pd.DataFrame) else (classes, classes)
    if values.shape != (len(side), len(top)) or not np.isfinite(values).all():
        raise DermtailError(f"The cost must hold {len(side)} × {len(top)} finite numbers; its shape is {values.shape}.")
    return align_costs("the cost table", side, top, values, classes)
