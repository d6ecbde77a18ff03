"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dermtail.data.cases.schema import CaseSchema
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.labels.labels import LEAST_SHARED
from dermtail.data.split import Split
from dermtail.evaluation.adaptation import Choice
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.differences import Differences
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.input_scores import InputScores
from dermtail.evaluation.scores import Headline, Scores
from dermtail.evaluation.source_scores import SourceScores
from dermtail.evaluation.suspects import Suspects
from dermtail.explain.overlay import HeatMap
from dermtail.fusion.rules import Fusion
from dermtail.notes import Notes

Explain = Callable[[Mapping[str, int]], Mapping[str, HeatMap]]


@dataclass(frozen=True)
class Part:
    """A scored set of images. ``method`` says how far its figures can be trusted."""

    title: str
    method: str
    cases: Cases
    scores: Scores

    def without_small_subgroups(self) -> "Part":
        """The figures of a very few patients could be traced to them."""
        kept = {
            trait: {name: each for name, each in levels.items() if each.groups >= LEAST_SHARED}
            for trait, levels in self.scores.subgroups.items()
        }
        return replace(self, scores=replace(self.scores, subgroups={t: levels for t, levels in kept.items() if levels}))


@dataclass(frozen=True)
class Fused:
    """A fusion, beside its members and the other rules on the validation rows."""

    fusion: Fusion
    members: Mapping[str, Headline]
    rules: Mapping[str, Headline]


@dataclass(frozen=True)
class Training:
    """``histories[member][fold]`` is a learning curve."""

    split: Split
    recipe: Mapping[str, Any]
    histories: Mapping[str, Sequence[Sequence[Epoch]]]
    preprocessings: Sequence[Preprocessing]


@dataclass(frozen=True)
class Report:
    """The first part is shown in full. ``files`` maps its image ids to their files, where those are at hand.

    ``explain`` draws the evidence for a class in each of some of those images. ``split`` is the one that the parts
    were taken from. ``inputs`` has the scores of ``val`` and ``test`` without each input of the ``schema``, and
    ``sources`` those of each source.
    """

    title: str
    parts: Sequence[Part]
    notes: Notes
    files: Mapping[str, ImageInput]
    fused: Fused | None = None
    training: Training | None = None
    explain: Explain | None = None
    split: Split | None = None
    schema: CaseSchema = field(default_factory=CaseSchema)
    inputs: Mapping[str, Sequence[InputScores]] = field(default_factory=dict)
    sources: Mapping[str, Mapping[str, SourceScores]] = field(default_factory=dict)
    suspects: Suspects | None = None
    shareable: bool = False


@dataclass(frozen=True)
class ComparisonReport:
    """Each model's part has the same rows. ``differences`` has every model but the first, less the first.

    With an ``adaptation``, the parts are one model before and after it.
    """

    parts: Mapping[str, Part]
    differences: Mapping[str, Differences]
    notes: Notes
    files: Mapping[str, ImageInput]
    split: Split | None
    adaptation: Choice | None = None
    title: str = ""
    shareable: bool = False
