"""scikit-learn's stacking and DESlib's DES-MI over stored probabilities. DESlib needs an environment of its own."""

import sys
import time

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression


class Stored(ClassifierMixin, BaseEstimator):
    """A trained member: its probabilities are its own columns of X."""

    def __init__(self, member=0, n_classes=2):
        self.member, self.n_classes = member, n_classes

    def fit(self, X=None, y=None):
        self.classes_ = np.arange(self.n_classes)
        return self

    def predict_proba(self, X):
        return X[:, self.member * self.n_classes : (self.member + 1) * self.n_classes]

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def _pool(val):
    return [Stored(member, val.shape[2]).fit() for member in range(val.shape[1])]


def stacking(val, targets, test):
    members = [(str(at), member) for at, member in enumerate(_pool(val))]
    stack = StackingClassifier(members, LogisticRegression(max_iter=1000), cv="prefit")
    return stack.fit(val.reshape(len(val), -1), targets).predict_proba(test.reshape(len(test), -1))


def des_mi(val, targets, test):
    """With no images at hand, neighbours are sought among the members' probabilities."""
    from deslib.des import DESMI

    start = time.perf_counter()
    calls = (
        DESMI(_pool(val), random_state=0).fit(val.reshape(len(val), -1), targets).predict(test.reshape(len(test), -1))
    )
    return {"calls": calls, "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    np.savez(sys.argv[2], **des_mi(**np.load(sys.argv[1])))
