"""Turning pooled scores into probabilities that can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints

FLOOR = 1e-6
# From this many classes on, arithmetic is most of a fit's time, and single precision more than halves it.
MANY_CLASSES = 16

_BLOCK_VALUES = 2**16  # Small enough to stay in the processor's cache through every step of an iteration.
_FEWEST_BLOCK_ROWS = 256
_LOWEST_SINGLE_LOGIT = -30.0  # Products of smaller probabilities are subnormal numbers, which are slow.


@dataclass(frozen=True)
class Calibration:
    """``softmax(slope · log q + offsets)``: probabilities for images that come in the prevalence ``prevalence``."""

    slope: float
    offsets: tuple[float, ...]
    prevalence: tuple[float, ...]

    def __call__(self, pooled: Floats) -> Floats:
        return softmax(self.slope * floored_log(pooled) + self.offsets)


def fit_calibration(
    pooled: Floats, targets: Ints, near: Calibration | None = None, ratios: Floats | None = None
) -> Calibration:
    """Maximum likelihood on validation rows. The offsets are free, so the mean probability equals the prevalence.

    A calibration that is ``near`` the result only shortens the search. With ``[row, class]`` ``ratios``, each row is
    fitted under the prevalence of its own source, and the result is for the mix of all the rows.
    """
    start = None if near is None else np.array([near.slope, *near.offsets])
    weights, offsets, prevalence = fit_softmax(floored_log(pooled)[:, None], targets, start, ratios)
    return Calibration(float(weights[0]), tuple(offsets.tolist()), tuple(prevalence.tolist()))


def change_prevalence(probabilities: Floats, old: Floats, new: Floats) -> Floats:
    """Bayes' rule for a change of prevalence: multiply by the ratio and renormalise."""
    return normalised(probabilities * (new / old))


def fit_softmax(
    logs: Floats, targets: Ints, start: Floats | None = None, ratios: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Fit ``softmax(Σ_k w_k · logs[:, k] + b)`` by Newton's method; return ``w``, ``b`` and the rows' prevalence.

    ``logs`` is ``[row, K, class]``. Gaussian priors keep ``w`` finite when the rows are separable: its sum is 1 ± 1,
    and each weight is within ± 1/(2K) of their mean. Single precision stays single if there are many classes.
    The logs of any ``[row, class]`` ``ratios`` are added to the logits as they are.
    """
    n, k, m = logs.shape
    dtype = np.result_type(logs.dtype, np.float32 if m >= MANY_CLASSES else float)
    size = max(_BLOCK_VALUES // (k * m), _FEWEST_BLOCK_ROWS)
    blocks = [
        _Block(
            np.ascontiguousarray(logs[at : at + size].transpose(1, 2, 0), dtype),
            None if ratios is None else np.ascontiguousarray(np.log(ratios[at : at + size].T), dtype),
        )
        for at in range(0, n, size)
    ]
    observed, counts = _sufficient_statistics(logs, targets)
    statistics = np.concatenate([observed, counts])
    centre = np.concatenate([np.full(k, 1 / k), np.zeros(m)])  # All that is fitted is one vector: ``w``, then ``b``.
    prior, steadying = np.zeros((2, k + m, k + m))
    prior[:k, :k] = 1 + 4 * k**2 * (np.eye(k) - 1 / k)
    # Adding a constant to every offset changes nothing; the two small terms make the system solvable.
    steadying[k:, k:] = 1e-9 * np.eye(m) + 1 / m
    rounding = 10 * n * float(np.finfo(dtype).eps)

    def objective(theta: Floats) -> _Quadratic:
        """The negative log posterior around ``theta``."""
        partition, pull = _log_partition(blocks, theta), prior @ (theta - centre)
        value = partition.value - theta @ statistics + (theta - centre) @ pull / 2
        return _Quadratic(value, partition.gradient - statistics + pull, partition.hessian + prior + steadying)

    theta = start
    if theta is None:
        theta = centre.copy()
        theta[k:] = np.log(counts / sum(_softmax_of(block, centre)[0].sum(axis=1) for block in blocks))
    here = objective(theta)
    for _ in range(100):
        step = np.linalg.solve(here.hessian, here.gradient)
        if abs(step).max() < 0.01:  # This close, one more step leaves an error of about its square.
            theta = theta - step
            break
        step /= max(1, abs(step).max() / 4)
        while (trial := objective(theta - step)).value > here.value + rounding and abs(step).max() > 1e-12:
            step /= 2
        theta = theta - step
        if trial.value >= here.value:  # Rounding hides whatever is left to gain, as when the rows are separable.
            break
        here = trial
    return theta[:k], theta[k:] - theta[k:].mean(), counts / n


@dataclass(frozen=True)
class _Block:
    """Some rows' ``[K, class, row]`` logs and ``[class, row]`` shifts. Sums then run along the rows."""

    logs: Floats
    shifts: Floats | None


@dataclass(frozen=True)
class _Quadratic:
    """A function's value and first two derivatives at one point."""

    value: float
    gradient: Floats
    hessian: Floats


def _log_partition(blocks: list[_Block], theta: Floats) -> _Quadratic:
    """``Σ_row log Σ_class exp(logit)``. Its derivatives are the model's mean and covariance of the statistics."""
    k, m, _ = blocks[0].logs.shape
    value, gradient, hessian = 0.0, np.zeros(k + m), np.zeros((k + m, k + m))
    products = np.zeros((m, m))
    for block in blocks:
        p, log_totals = _softmax_of(block, theta)
        weighted = block.logs * p
        expected = weighted.sum(axis=1)
        value += log_totals.sum(dtype=float)
        gradient[:k] += expected.sum(axis=1)
        gradient[k:] += p.sum(axis=1)
        hessian[:k, :k] += weighted.reshape(k, -1) @ block.logs.reshape(k, -1).T - expected @ expected.T
        hessian[:k, k:] += weighted @ np.ones(p.shape[1], p.dtype) - expected @ p.T
        products += p @ p.T
    hessian[k:, :k] = hessian[:k, k:].T
    # p · (1 - p) as the sum of its products with the other classes, which loses nothing where p is nearly 1.
    hessian[k:, k:] = np.diag(products.sum(axis=1)) - products
    return _Quadratic(value, gradient, hessian)


def _softmax_of(block: _Block, theta: Floats) -> tuple[Floats, Floats]:
    """The probabilities ``[class, row]`` of a block, and the log of each row's normaliser."""
    k, m, n = block.logs.shape
    theta = theta.astype(block.logs.dtype, copy=False)
    p = block.logs[0] * theta[0] if k == 1 else (theta[:k] @ block.logs.reshape(k, -1)).reshape(m, n)
    p += theta[k:, None]
    if block.shifts is not None:
        p += block.shifts
    top = p.max(axis=0)
    p -= top
    if p.dtype == np.float32:
        np.clip(p, _LOWEST_SINGLE_LOGIT, 0, out=p)
    total = np.exp(p, out=p).sum(axis=0)
    p *= 1 / total
    return p, top + np.log(total)


def _sufficient_statistics(logs: Floats, targets: Ints) -> tuple[Floats, Floats]:
    """The sum over the rows of the true class's logs, ``[K]``, and the rows of each class.

    A class with no row gets half of one, spread over the rows where it is likeliest. Its offset then stays finite,
    and it can still be decided.
    """
    n, _, m = logs.shape
    own, counts = logs[np.arange(n), :, targets], np.bincount(targets, minlength=m)
    if counts.all():
        return own.sum(axis=0, dtype=float), counts.astype(float)
    absent = counts == 0
    lent = softmax(logs.mean(axis=1, dtype=float))[:, absent]
    lent *= 0.5 / lent.sum(axis=0)
    kept = 1 / (1 + lent.sum(axis=1))  # Each row still adds up to one.
    lent *= kept[:, None]
    soft_counts = np.bincount(targets, kept, minlength=m).astype(float)
    soft_counts[absent] = lent.sum(axis=0)
    return kept @ own + np.einsum("nc,nkc->k", lent, logs[:, :, absent]), soft_counts


def floored_log(probabilities: Floats) -> Floats:
    floored = np.asarray(np.maximum(probabilities, FLOOR))
    return np.log(floored, out=floored)


def normalised(scores: Floats) -> Floats:
    """Each vector along the last axis, divided by its sum."""
    # A product with ones is several times as fast as a sum along a short axis.
    return np.asarray(scores / (scores @ np.ones(scores.shape[-1], scores.dtype))[..., None])


def softmax(logits: Floats, axis: int = -1) -> Floats:
    scores = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return np.asarray(scores / scores.sum(axis=axis, keepdims=True))
