"""The four new last layers of decoupled training (Kang and others, 2020)."""

import numpy as np
import torch
from torch import nn

from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.networks.head import NearestMean, Scaled
from dermtail.networks.network import Network
from dermtail.training.job import Job

_TAUS = np.arange(21) / 10


def reset_classifier(network: Network, job: Job) -> str:
    network.head.renew("linear")
    return "cRT"


def scale_classifier(network: Network, job: Job) -> str:
    """The learned layer, in which only a factor for each class is left to train."""
    learned = network.head.output
    assert isinstance(learned, nn.Linear)
    scaled = network.head.renew("scaled")
    assert isinstance(scaled, Scaled)
    scaled.weight, scaled.bias = learned.weight, learned.bias
    return "LWS"


def normalise_classifier(network: Network, job: Job) -> str:
    """Drop the bias, and divide each class's weights by their length to the power that the validation rows favour."""
    layer = network.head.output
    assert isinstance(layer, nn.Linear)
    logits = job.feed.represent(network, job.held_out) @ layer.weight.T
    lengths, truth = layer.weight.norm(dim=1), job.targets[job.held_out]
    tau = max(_TAUS.tolist(), key=lambda tau: balanced_accuracy(truth, (logits / lengths**tau).argmax(1).cpu().numpy()))
    layer.weight.div_(lengths[:, None] ** tau)
    layer.bias.zero_()
    return f"τ-norm at {tau:g}"


def class_means(network: Network, job: Job) -> str:
    rows = np.unique(job.sample.rows)
    features, targets = job.feed.represent(network, rows), job.runtime.send(torch.from_numpy(job.targets[rows]))
    layer = network.head.renew("nearest-mean")
    assert isinstance(layer, NearestMean)
    layer.origin = features.mean(dim=0)
    directions = layer.directions(features)
    layer.means = torch.stack([directions[targets == at].mean(dim=0) for at in range(len(layer.means))])
    return "nearest class mean"
