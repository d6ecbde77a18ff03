"""What a model promises beside its costs: a share of the cancers referred, and floors on single classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dermtail import notes
from dermtail.data.names import among
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.triage import DEFAULT_TARGET, set_referral
from dermtail.fusion.conformal import CalibrationSet, check_level
from dermtail.fusion.decision import DecisionRule
from dermtail.predictions.table import Predictions, risk_of


@dataclass(frozen=True)
class Policy:
    """Without ``refer``, a model that has cancers and benign classes gets the default target."""

    refer: float | None = None
    floors: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, level in self.floors.items():
            check_level(level, f"The sensitivity for {name}")
        if self.refer is not None:
            check_level(self.refer, "--refer")

    def check(self, classes: Sequence[str], cancers: Sequence[str]) -> None:
        """Refuse, before any work, what can be known to fail."""
        if self.refer is not None and not 0 < sum(among(classes, cancers)) < len(classes):
            raise DermtailError(
                f"--refer needs cancers and benign classes among {listing(classes)}. Name the cancers with --malignant."
            )
        if unknown := [name for name in self.floors if not any(among([name], classes))]:
            raise DermtailError(f"The model has no class '{unknown[0]}'. Its classes are {listing(classes)}.")

    def fitted(self, rule: DecisionRule, validation: CalibrationSet) -> DecisionRule:
        """The rule with its floors and its threshold."""
        labels, cancers = validation.labels, rule.costs.cancers
        if self.floors:
            rule = rule.with_floors(validation, self.floors)
        if not 0 < len(cancers) < len(labels.classes):
            return replace(rule, referral=None)
        risk = risk_of(rule.moved(validation.probabilities), labels.classes, cancers)
        referral = set_referral(labels, risk, cancers, self.refer or DEFAULT_TARGET)
        if referral is None:
            notes.warn(f"No validation {labels.per} is a cancer, so there is no referral threshold.", public=True)
        elif referral.promised < referral.target:
            notes.warn(referral.sentence(), public=True)
        return replace(rule, referral=referral)


def under(rule: DecisionRule, table: Predictions) -> Predictions:
    """Cross-validated rows with the rule's referrals. They keep their folds' decisions, unless it has floors."""
    if rule.floors:
        return replace(rule.tabulate(table.ids, table.probabilities), per=table.per)
    return table.with_cancers(rule.costs.cancers, rule.referral)
