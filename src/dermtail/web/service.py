"""From the forms' cases to the API's answers."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import cast

from dermtail import notes
from dermtail.data.cases.table import CaseTable
from dermtail.data.images.files import content_hash
from dermtail.data.labels.malignant import malignant_sentence
from dermtail.errors import left_to_right
from dermtail.explain.overlay import SIDE
from dermtail.model.predictor import Answers, ImageAnswer, Predictor
from dermtail.pipeline.review import card_of
from dermtail.predictions.table import SET_SEPARATOR
from dermtail.progress import silent
from dermtail.report.photos import address
from dermtail.report.wording import floors_sentence
from dermtail.web.forms import MOST_BYTES, MOST_IMAGES, Form, Question, assumed, question_of
from dermtail.web.schemas import About, Case, ImageResult, MetadataField, Refusal


class PredictionService:
    """A loaded model that answers batches of questions, and keeps nothing of them."""

    def __init__(self, predictor: Predictor) -> None:
        folder, rule, coverage = predictor.folder, predictor.rule, predictor.options.coverage
        assert coverage is not None
        folder.require_images("be served")
        self._predictor, self._loaded = predictor, (folder.inference, folder.seen_index)  # No request waits for these.
        self._schema = folder.manifest.cases
        cancers = rule.costs.cancers
        sentence = malignant_sentence(folder.classes, cancers)
        notes.remark(sentence)
        folder.note_missing_records()
        warnings = [
            text.replace(str(folder.records), "its records").replace(str(folder.path), "This model")
            for text in notes.current().warnings
        ]
        policy = [rule.referral.sentence()] if rule.referral else []
        if rule.floors:
            policy.append(floors_sentence({folder.classes[floor.target]: floor.level for floor in rule.floors}))
        about = About(
            name=folder.name,
            classes=list(folder.classes),
            choices=list(rule.costs.choices),
            cost_name=rule.costs.name,
            costs=rule.matrix().tolist(),
            prevalence=None if rule.mix is None else rule.mix.tolist(),
            coverage=coverage,
            malignant=list(cancers),
            referral=rule.referral,
            notes=list(dict.fromkeys([*policy, sentence, *warnings])),
            most_bytes=MOST_BYTES,
            most_images=MOST_IMAGES if self._schema.per == "lesion" else 1,
            per=self._schema.per,
            modalities=list(self._schema.modalities) if self._schema.modality_column else [],
            tells_modalities=folder.manifest.tells_modalities,
            metadata=[MetadataField(name=f.name, categories=list(f.categories)) for f in self._schema.metadata.fields],
        )
        # The manifest holds the checksum of every weight.
        terms = about.model_dump_json() + folder.manifest.model_dump_json()
        self.about = about.model_copy(update={"version": hashlib.sha256(terms.encode()).hexdigest()[:16]})

    def question(self, form: Form) -> Question:
        return question_of(form, self._predictor.folder.manifest)

    def __call__(self, questions: Sequence[Question]) -> list[Case | Refusal]:
        """A case with no readable image is refused."""
        found: dict[int, Case | Refusal] = {}
        cases = CaseTable.join([each.case for each in questions])
        explain = any(each.explain or each.card for each in questions)
        for answers in self._predictor.answers(cases, explain, silent):
            unread = defaultdict(list)
            for at, fault in answers.failures.items():
                unread[int(cases.owners[at])].append(
                    left_to_right(f"Cannot read {cases.image_ids[at]}: {fault.cause}.")
                )
            for row, faults in unread.items():
                found[row] = Refusal(detail=" ".join(faults))
                questions[row].warnings.append(f"{' '.join(faults)} The case is predicted from its other images.")
            for at, row in enumerate(answers.rows):
                found[row] = self._case(questions[row], answers, at)
        return [found[row] for row in range(len(questions))]

    def _case(self, question: Question, answers: Answers, at: int) -> Case:
        about, table = self.about, answers.table
        assert table and table.decisions and table.seen and table.sets is not None
        probabilities = dict(zip(about.classes, table.probabilities[at].tolist(), strict=True))
        images = [_shown(each, question.explain) for each in answers.images[at]]
        question.warnings.extend(assumed(each.id, each.modality) for each in answers.images[at] if each.is_told)
        card = card_of(self._predictor, answers, at) if question.card else None
        return Case(
            card=replace(card, warnings=question.warnings, typed=question.typed).html() if card else None,
            image=question.case.ids[0],
            version=about.version,
            sha256=content_hash(b"".join(cast(bytes, each) for each in question.case.images)),
            probabilities=probabilities,
            decision=table.decisions[at],
            diagnosis=about.classes[table.calls()[at]],
            expected_costs=dict(zip(about.choices, (table.probabilities[at] @ about.costs).tolist(), strict=True)),
            set=list(compress(about.classes, table.sets[at])),
            risk=None if table.risk is None else float(table.risk[at]),
            refer=None if table.refer is None else bool(table.refer[at]),
            seen=table.seen[at],
            warning=table.warnings[at] if table.warnings else "",
            picture=images[0].picture,
            heat_map=images[0].heat_map,
            lacks=table.lacks[at].split(SET_SEPARATOR) if table.lacks and table.lacks[at] else [],
            notes=question.warnings,
            images=[] if self._schema.is_plain else images,
        )


def _shown(answer: ImageAnswer, explain: bool) -> ImageResult:
    result = ImageResult(name=answer.id, modality=answer.modality, warning=answer.warning)
    if explain and answer.heat_map:
        result.heat_map = address(answer.heat_map.drawn(answer.warning), SIDE)
        result.picture = address(answer.heat_map.picture, SIDE)
    return result
