"""What the loop is given: one network's data, and its stages."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from dermtail.data.arrays import Floats, Ints
from dermtail.data.sources.mixes import mix_ratios
from dermtail.networks.encoder import Encoder
from dermtail.networks.network import Network
from dermtail.networks.runtime import Runtime
from dermtail.training.distributed import SINGLE_PROCESS, World
from dermtail.training.feeds import Edit, Feed
from dermtail.training.memory import MemoryPlan
from dermtail.training.sampling import Sample, natural_order
from dermtail.training.settings import MemberSettings

Batch = list[Tensor]
"""The inputs and, with several sources, each row's ``mix_ratios``, which are blended and cut with them."""


@dataclass(frozen=True)
class Lesson:
    """From a batch's rows and inputs, a teacher's ``[row, class]`` logits under equal prevalences, and what it runs.

    The ``temperature`` softens the teacher and the student alike.
    """

    logits: Callable[[Ints, Tensor], Floats]
    encoders: Collection[Encoder] = ()
    temperature: float = 1


@dataclass(frozen=True)
class Job:
    """``sample`` and ``held_out`` are rows of ``feed``, of ``targets`` and of any ``sources``.

    A ``lesson`` is learnt in place of the targets.
    """

    member: MemberSettings
    feed: Feed
    targets: Ints
    sample: Sample
    held_out: Ints
    runtime: Runtime
    compiled: bool = False
    memory: MemoryPlan = MemoryPlan()  # noqa: RUF009
    world: World = SINGLE_PROCESS
    sources: Ints | None = None
    lesson: Lesson | None = None

    @property
    def counts(self) -> Ints:
        """The images of each class that the network trains on."""
        return np.bincount(self.targets[self.sample.rows])

    def mix_ratios(self) -> Floats | None:
        """``[position in the sample, class]``: the prevalence in the row's source, over that in the whole sample."""
        rows = self.sample.rows
        return mix_ratios(None if self.sources is None else self.sources[rows], self.targets[rows], len(self.counts))

    def predict(self, network: Network, rows: Ints, views: int) -> Floats:
        """``[row, class]`` probabilities, the same in every process."""
        return self.world.map_rows(lambda own: self.feed.predict(network, own, views), rows)


@dataclass(frozen=True)
class LossContext:
    """What a loss is built from. ``width`` is that of the features which enter the last layer."""

    counts: Tensor
    member: MemberSettings
    width: int


@dataclass(frozen=True)
class Stage:
    """One loss, and how its batches are made.

    The last stage runs to the end. An earlier one ends at the share ``until`` of the epochs or, without one, at the
    recipe's switch. ``start`` is called first, and gives an edit of the stage's images. ``sampler`` orders an epoch
    from its targets. ``mix`` maps a batch's inputs, targets and number of classes to new inputs and targets.
    ``holds_statistics`` runs the backbone as in prediction, so that its batch normalisation does not adapt.
    """

    name: str
    loss: Callable[[LossContext], nn.Module]
    until: float | None = None
    reads_features: bool = False
    start: Callable[[Network, Job], Edit] | None = None
    sampler: Callable[[Ints, np.random.Generator], Ints] = natural_order
    mix: Callable[[Batch, Tensor, int], tuple[Batch, Tensor]] | None = None
    holds_statistics: bool = False


@dataclass(frozen=True)
class Refit:
    """A new last layer for the kept network, whose other weights are then fixed.

    ``step`` installs it and names it. ``stage``, if there is one, trains it for ``length`` times ``refit_epochs``, at
    ``rate`` times the recipe's learning rate. ``chooses`` says that the step looks at the validation rows.
    """

    step: Callable[[Network, Job], str]
    stage: Stage | None = None
    length: float = 1.0
    rate: float = 1.0
    chooses: bool = False
