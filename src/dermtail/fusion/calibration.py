"""Turning pooled scores into probabilities that can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints

FLOOR = 1e-6


@dataclass(frozen=True)
class Calibration:
    """``softmax(slope · log q + offsets)``: probabilities for images that come in the class mix ``prevalence``."""

    slope: float
    offsets: tuple[float, ...]
    prevalence: tuple[float, ...]

    def __call__(self, pooled: Floats) -> Floats:
        return softmax(self.slope * floored_log(pooled) + self.offsets)


def fit_calibration(pooled: Floats, targets: Ints, near: Calibration | None = None) -> Calibration:
    """Maximum likelihood on held-out rows. The offsets are free, so the mean probability equals the class mix.

    A calibration that is ``near`` the result only shortens the search.
    """
    start = None if near is None else np.array([near.slope, *near.offsets])
    weights, offsets, prevalence = fit_softmax(floored_log(pooled)[:, None], targets, start)
    return Calibration(float(weights[0]), tuple(offsets.tolist()), tuple(prevalence.tolist()))


def change_prevalence(probabilities: Floats, old: Floats, new: Floats) -> Floats:
    """Bayes' rule for a change of class mix: multiply by the ratio and renormalise."""
    return normalised(probabilities * (new / old))


def fit_softmax(logs: Floats, targets: Ints, start: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """Fit ``softmax(Σ_k w_k · logs[:, k] + b)`` by Newton's method; return ``w``, ``b`` and the rows' class mix.

    ``logs`` is ``[row, K, class]``. Gaussian priors keep ``w`` finite when the rows are separable: its sum is 1 ± 1,
    and each weight is within ± 1/(2K) of their mean.
    """
    n, k, m = logs.shape
    by_class = np.ascontiguousarray(logs.transpose(1, 2, 0), dtype=float)  # [K, class, row]: sums run along the rows
    flat = by_class.reshape(k, -1)
    truth = _soft_truth(by_class, targets)
    counts, observed = truth.sum(axis=1), flat @ truth.ravel()
    prior = 1 + 4 * k**2 * (np.eye(k) - 1 / k)

    def evaluate(w: Floats, b: Floats) -> tuple[float, Floats]:
        p = np.dot(w, flat).reshape(m, n)
        p += b[:, None]
        p -= (top := p.max(axis=0))
        total = np.exp(p, out=p).sum(axis=0)
        p *= 1 / total
        penalty = (w - 1 / k) @ prior @ (w - 1 / k) / 2
        return float((top + np.log(total)).sum() - w @ observed - b @ counts + penalty), p

    w = np.full(k, 1 / k) if start is None else start[:k]
    b = np.log(counts / evaluate(w, np.zeros(m))[1].sum(axis=1)) if start is None else start[k:]
    hessian = np.empty((k + m, k + m))
    loss, p = evaluate(w, b)
    for _ in range(100):
        weighted = by_class * p
        expected, mass = weighted.sum(axis=1), p.sum(axis=1)
        gradient = np.concatenate([expected.sum(axis=1) - observed + prior @ (w - 1 / k), mass - counts])
        hessian[:k, :k] = weighted.reshape(k, -1) @ flat.T - expected @ expected.T + prior
        hessian[:k, k:] = weighted.sum(axis=2) - expected @ p.T
        hessian[k:, :k] = hessian[:k, k:].T
        # Adding a constant to every offset changes nothing; the two small terms make the system solvable.
        hessian[k:, k:] = np.diag(mass + 1e-9) - p @ p.T + 1 / m
        step = np.linalg.solve(hessian, gradient)
        if abs(step).max() < 0.01:  # This close, one more step leaves an error of about its square.
            w, b = w - step[:k], b - step[k:]
            break
        step /= max(1, abs(step).max() / 4)
        while (trial := evaluate(w - step[:k], b - step[k:]))[0] > loss and abs(step).max() > 1e-12:
            step /= 2
        w, b, (loss, p) = w - step[:k], b - step[k:], trial
    return w, b - b.mean(), counts / n


def _soft_truth(by_class: Floats, targets: Ints) -> Floats:
    """One-hot ``[class, row]``. A class with no row gets half of one, spread over the rows where it is likeliest.

    Its offset then stays finite, and it can still be decided.
    """
    truth = (targets == np.arange(by_class.shape[1])[:, None]).astype(float)
    if (absent := ~truth.any(axis=1)).any():
        truth[absent] = 0.5 * normalised(softmax(by_class.mean(axis=0), axis=0)[absent])
        truth /= truth.sum(axis=0)
    return truth


def floored_log(probabilities: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(probabilities, FLOOR)))


def normalised(scores: Floats) -> Floats:
    """Each vector along the last axis, divided by its sum."""
    # A product with ones is several times as fast as a sum along a short axis.
    return np.asarray(scores / (scores @ np.ones(scores.shape[-1], scores.dtype))[..., None])


def softmax(logits: Floats, axis: int = -1) -> Floats:
    scores = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return np.asarray(scores / scores.sum(axis=axis, keepdims=True))
