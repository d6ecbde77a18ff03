"""From uploaded files to the API's answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from dermtail.data.images import inputs
from dermtail.data.images.decoding import UnreadableError
from dermtail.data.labels.malignant import malignant_classes, malignant_sentence
from dermtail.explain.overlay import SIDE
from dermtail.model.predictor import Answers, Predictor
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

    def __init__(self, predictor: Predictor, malignant: Sequence[str] = ()) -> None:
        folder, rule, coverage = predictor.folder, predictor.rule, predictor.options.coverage
        assert coverage is not None
        folder.require_networks("be served")
        self._predictor, self._loaded = predictor, (folder.inference, folder.seen_index)  # No request waits for these.
        cancers = malignant_classes(folder.classes, malignant) if malignant else folder.manifest.cancers()
        predictor.notes.remark(sentence := malignant_sentence(folder.classes, cancers))
        warnings = [text.replace(str(folder.path), "This model") for text in predictor.notes.warnings]
        self.about = About(
            name=folder.path.resolve().name,
            classes=list(folder.classes),
            choices=list(rule.costs.choices),
            cost_name=rule.costs.name,
            costs=rule.matrix().tolist(),
            prevalence=None if rule.mix is None else rule.mix.tolist(),
            coverage=coverage,
            malignant=list(cancers),
            notes=[sentence, *warnings],
            most_bytes=MOST_BYTES,
        )

    def __call__(self, uploads: Sequence[Upload]) -> list[Case | UnreadableError]:
        found: dict[int, Case | UnreadableError] = {}
        cases = [inputs.Case(upload.name, {inputs.IMAGE: upload.content}) for upload in uploads]
        for answers in self._predictor.answers(cases, any(upload.explain for upload in uploads), silent):
            found |= answers.failures
            for at, row in enumerate(answers.rows):
                found[row] = self._case(uploads[row], answers, at)
        return [found[row] for row in range(len(uploads))]

    def _case(self, upload: Upload, answers: Answers, at: int) -> Case:
        about, table = self.about, answers.table
        assert table and table.decisions and table.seen and table.sets is not None
        probabilities = dict(zip(about.classes, table.probabilities[at].tolist(), strict=True))
        case = Case(
            image=upload.name,
            probabilities=probabilities,
            decision=table.decisions[at],
            diagnosis=about.classes[table.calls()[at]],
            expected_costs=dict(zip(about.choices, (table.probabilities[at] @ about.costs).tolist(), strict=True)),
            set=list(compress(about.classes, table.sets[at])),
            risk=sum(probabilities[name] for name in about.malignant) if about.malignant else None,
            seen=table.seen[at],
            warning=table.warnings[at] if table.warnings else "",
        )
        if upload.explain:
            case.heat_map = address(answers.heat_maps[at].drawn(case.warning), SIDE)
            case.picture = address(answers.heat_maps[at].picture, SIDE)
        return case
