import numpy as np
import pytest
from scipy.special import softmax


@pytest.fixture(scope="session")
def simulate():
    """Members that see one piece of evidence through their own noise, and know nothing of the class mix."""

    def simulate(n, prevalence, noise, seed=0, signal=2.0):
        rng = np.random.default_rng(seed)
        targets = rng.choice(len(prevalence), n, p=prevalence)
        evidence = signal * (signal * np.eye(len(prevalence))[targets] + rng.normal(size=(n, len(prevalence))))
        logits = evidence[:, None] + rng.normal(size=(n, len(noise), len(prevalence))) * np.array(noise)[:, None]
        return softmax(logits, axis=2), targets

    return simulate
