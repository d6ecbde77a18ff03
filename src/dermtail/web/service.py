"""From uploaded files to the API's answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dermtail.data.images.decoding import UnreadableError
from dermtail.data.names import among, malignant_classes
from dermtail.explain.overlay import SIDE
from dermtail.model.predictor import DecisionOptions, Predictor
from dermtail.notes import Notes
from dermtail.progress import silent
from dermtail.report.photos import address
from dermtail.web.schemas import About, Case

MOST_BYTES = 50 * 10**6


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes
    explain: bool


class PredictionService:
    """A loaded model that answers batches of uploads, and keeps nothing of them."""

    def __init__(self, predictor: Predictor, options: DecisionOptions) -> None:
        assert options.coverage is not None
        notes, classes = Notes(), predictor.classes
        predictor.require_networks("be served", notes)
        self._predictor, self._rule = predictor, predictor.rule(options, notes)
        self._ensemble, self._seen_index = predictor.ensemble, predictor.seen_index
        mix = self._rule.mix
        self.about = About(
            name=predictor.path.resolve().name,
            classes=list(classes),
            choices=list(self._rule.costs.choices),
            cost_name=self._rule.costs.name,
            costs=self._rule.matrix().tolist(),
            prevalence=None if mix is None else mix.tolist(),
            coverage=options.coverage,
            malignant=_malignant(predictor),
            notes=[text.replace(str(predictor.path), "This model") for text in notes.warnings],
            most_bytes=MOST_BYTES,
        )

    def __call__(self, uploads: Sequence[Upload]) -> list[Case | UnreadableError]:
        """Uploads are known by their places, because their names may repeat."""
        about, found = self.about, dict[str, Case | UnreadableError]()
        sources = {str(at): upload.content for at, upload in enumerate(uploads)}
        for batch in self._ensemble.batches(sources, silent, traced=any(upload.explain for upload in uploads)):
            found |= batch.failures
            if not batch.ids:
                continue
            own = [uploads[int(place)] for place in batch.ids]
            fused = self._predictor.fuse(batch, [upload.name for upload in own])
            table = self._rule.tabulate(fused.ids, fused.probabilities)
            assert table.sets is not None and table.decisions and fused.seen
            heats = batch.heat(np.eye(len(about.classes))[calls := table.calls()])
            for at, (place, row) in enumerate(zip(batch.ids, table.probabilities, strict=True)):
                probabilities = dict(zip(about.classes, row.tolist(), strict=True))
                found[place] = case = Case(
                    image=own[at].name,
                    probabilities=probabilities,
                    decision=table.decisions[at],
                    diagnosis=about.classes[calls[at]],
                    expected_costs=dict(zip(about.choices, (row @ about.costs).tolist(), strict=True)),
                    set=list(compress(about.classes, table.sets[at])),
                    risk=sum(probabilities[name] for name in about.malignant) if about.malignant else None,
                    seen=fused.seen[at],
                    warning=fused.warnings[at] if fused.warnings else "",
                )
                if own[at].explain:
                    case.heat_map = address(heats[at].drawn(case.warning), SIDE)
                    case.picture = address(heats[at].picture, SIDE)
        return [found[place] for place in sources]


def _malignant(predictor: Predictor) -> list[str]:
    """Those that the recipe names or, for a model with no recipe, those with a well-known name."""
    members = (predictor.manifest.recipe or {}).get("members", {})
    named = next((member["malignant"] for member in members.values()), ())
    return list(compress(predictor.classes, among(predictor.classes, named))) or list(
        malignant_classes(predictor.classes, ())
    )
