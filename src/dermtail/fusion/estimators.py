"""The fusion rules as scikit-learn classifiers."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dermtail.data.arrays import Floats
from dermtail.errors import DermtailError
from dermtail.fusion import arguments
from dermtail.fusion.arguments import Cost
from dermtail.fusion.rules import Rule, fit_fusion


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
            X, self._members = arguments.by_name(X, names, None)
        members = arguments.as_members(X, len(given))
        lesions = np.arange(len(members)) if groups is None else arguments.numbered(groups)
        if y.shape != (len(members),) or lesions.shape != y.shape or not len(y):
            raise DermtailError(f"X has {len(members)} rows. y and groups must have one value for each, and not none.")
        targets, self._labels = arguments.targets(y, given)
        self._costs = arguments.as_costs(getattr(self, "cost", "balanced"), names)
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
            X, _ = arguments.by_name(X, self._names, self._members)
        members = arguments.as_members(X, len(self._labels))
        if members.shape[1] != len(self.weights_):
            raise DermtailError(f"X has {members.shape[1]} members. The fusion was fitted on {len(self.weights_)}.")
        return self._fusion.probabilities([members])


class VoteFusion(_Fusion):
    """Decide for the class that most members call; in a tie, for the first in `X`.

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
    """AF: weigh the members by their held-out record, and by how sure they are of each image.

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
        cost: `"balanced"`, `"accuracy"`, `"csaf-a"`, `"csaf-b"`, a file, a data frame indexed by the true class, or a
            matrix in the order of `X`.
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
