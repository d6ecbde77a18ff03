"""A method is data: a kind of last layer, a list of stages, and perhaps a new last layer after them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor, nn

from dermtail import losses
from dermtail.errors import DermtailError
from dermtail.losses.baselines import effective_weights, inverse_frequencies
from dermtail.networks.head import SCALE
from dermtail.networks.spec import Output
from dermtail.training import decoupling
from dermtail.training.job import LossContext, Refit, Stage
from dermtail.training.sampling import balanced_order
from dermtail.training.settings import MemberSettings
from dermtail.training.tricks import cam_images, mixup


@dataclass(frozen=True)
class Method:
    stages: tuple[Stage, ...]
    output: Output = "linear"
    refit: Refit | None = None

    @property
    def needs_images(self) -> bool:
        return any(stage.start for stage in self.stages)


def _ldam(s: LossContext, weighted: bool) -> nn.Module:
    weight = effective_weights(s.counts, s.member.beta) if weighted else None
    return losses.LDAMLoss(s.counts, s.member.max_margin, SCALE, weight)


def _influence(s: LossContext) -> nn.Module:
    # The authors' α = 1000 is for 64 features and a hundredth of the learning rate.
    # This is the same step at the recipe's learning rate.
    return losses.InfluenceBalancedLoss(s.counts, alpha=1000 / 100 * s.width / 64)


_PLAIN = Stage("cross-entropy", lambda s: nn.CrossEntropyLoss())
_WEIGHTED = Stage("weighted cross-entropy", lambda s: losses.CostSensitiveLoss(s.counts))
_BALANCED = replace(_PLAIN, name="balanced sampling", sampler=balanced_order)
_SCALING = replace(_BALANCED, holds_statistics=True)
_LF = Stage("Lf", lambda s: losses.LfLoss())
_WEIGHTED_LF = Stage("weighted Lf", lambda s: losses.LfLoss(weight=inverse_frequencies(s.counts)))
_LC = Stage("weighted Lc", lambda s: losses.LcLoss(s.member.delta, inverse_frequencies(s.counts)))
_LDAM = Stage("LDAM", partial(_ldam, weighted=False), until=0.8)
_INFLUENCE = Stage("influence-balanced", _influence, reads_features=True)

METHODS = {
    "lf-lc": Method((_LF, _LC)),
    "cross-entropy-drw": Method((_PLAIN, _WEIGHTED)),
    "bag-of-tricks": Method(
        (
            replace(_PLAIN, name="mixup", mix=mixup, until=160 / 220),
            replace(_BALANCED, name="CAM sampling", mix=mixup, start=cam_images, until=200 / 220),
            _BALANCED,
        )
    ),
    "cross-entropy": Method((_PLAIN,)),
    "crt": Method((_PLAIN,), refit=Refit(decoupling.reset_classifier, _BALANCED)),
    "lws": Method((_PLAIN,), refit=Refit(decoupling.scale_classifier, _SCALING, length=0.5, rate=10)),
    "tau-norm": Method((_PLAIN,), refit=Refit(decoupling.normalise_classifier, chooses=True)),
    "nearest-class-mean": Method((_PLAIN,), refit=Refit(decoupling.class_means)),
    "logit-adjustment": Method((Stage("logit adjustment", lambda s: losses.LogitAdjustedLoss(s.counts)),)),
    "cost-sensitive": Method((_WEIGHTED,)),
    "class-balanced": Method((Stage("class-balanced", lambda s: losses.ClassBalancedLoss(s.counts, s.member.beta)),)),
    "focal": Method((Stage("focal", lambda s: losses.FocalLoss(s.member.gamma)),)),
    "ldam": Method((_LDAM,), "cosine"),
    "ldam-drw": Method((_LDAM, Stage("weighted LDAM", partial(_ldam, weighted=True))), "cosine"),
    "influence-balanced": Method((replace(_PLAIN, until=0.5), _INFLUENCE)),
    "lf": Method((_LF,)),
    "lf-drw": Method((_LF, _WEIGHTED_LF)),
    "cross-entropy-lc": Method((_PLAIN, _LC)),
}
BUILT_IN = tuple(METHODS)

LossFactory = Callable[[Tensor], nn.Module]


def add_method(name: str, loss: LossFactory, second_loss: LossFactory | None = None) -> None:
    """Let this process's recipes and studies name a loss of your own as their `method`.

    Args:
        name: A new name, of a to z, digits and hyphens. Adding a name again replaces it.
        loss: Gets each class's number of training images, and returns a module that maps `(logits, target)` to one
            number.
        second_loss: The same for a loss that takes over at the recipe's switch, as Lc does.

    Raises:
        DermtailError: The name is taken or malformed, or a module was given in place of a function that builds it.
    """
    if name in BUILT_IN or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise DermtailError(f"'{name}' can't name a method. Choose a new name of a to z, digits and hyphens.")
    given = {name: loss} | ({f"{name}, stage two": second_loss} if second_loss else {})
    if any(isinstance(each, nn.Module) or not callable(each) for each in given.values()):
        raise DermtailError(f"The method '{name}' needs a function that builds its loss: lambda counts: MyLoss().")
    METHODS[name] = Method(tuple(Stage(title, partial(_from_counts, each)) for title, each in given.items()))


def watches_held_out(member: MemberSettings) -> bool:
    """Whether the validation rows choose the epoch, the switch, the end or a setting."""
    refit = METHODS[member.method].refit
    return member.keep == "best" or bool(member.patience or member.switch_patience or (refit and refit.chooses))


def _from_counts(build: LossFactory, setting: LossContext) -> nn.Module:
    return build(setting.counts)
