"""From a model's answers to cards: for ``predict --report``, and for the served page."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.explain.overlay import SIDE
from dermtail.model.neighbours import Neighbours
from dermtail.model.predictor import Answers, ImageAnswer, Predictor
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress
from dermtail.report.photos import address, photo
from dermtail.report.review import CaseCard, Picture, write_review

MOST_CARDS = 500


class Review:
    """It keeps the cards of the most urgent cases."""

    def __init__(self, predictor: Predictor, similar: int, progress: Progress) -> None:
        predictor.folder.require_images("show pictures in a report")
        self._predictor, self._cards = predictor, list[CaseCard]()
        self._neighbours = Neighbours(predictor.folder, similar, progress) if similar else None

    def add(self, answers: Answers) -> None:
        self._cards += [card_of(self._predictor, answers, at, self._neighbours) for at in range(len(answers.rows))]
        self._cards = sorted(self._cards, key=lambda card: -card.urgency)[:MOST_CARDS]

    def write(self, path: Path, table: Predictions) -> None:
        if len(table) > MOST_CARDS:
            notes.warn(f"The report shows the first {MOST_CARDS} of {len(table):,} {table.per}s. The table has all.")
        rows = {case: at for at, case in enumerate(table.ids)}  # Only the whole table marks other photographs.
        cards = [replace(card, row=table.take(np.array([rows[card.row.ids[0]]]))) for card in self._cards]
        write_review(path, f"Review by the model {self._predictor.folder.name}", table, cards)


def card_of(predictor: Predictor, answers: Answers, at: int, neighbours: Neighbours | None = None) -> CaseCard:
    """For the case in the row ``at`` of the answers' table."""
    assert answers.table is not None
    row, images = answers.table.take(np.array([at])), answers.images[at]
    has_modalities = bool(predictor.folder.manifest.cases.modality_column)

    def strip(image: ImageAnswer) -> list[Picture]:
        assert image.picture is not None
        maps = [(f"Evidence for {name}", address(each.drawn(image.warning), SIDE)) for name, each in image.maps.items()]
        return [
            (f"{image.modality}: {image.id}" if has_modalities else "The image", address(image.picture, SIDE)),
            *maps,
        ]

    similar = [each for image in images for each in neighbours.of(row.ids[0], image)] if neighbours else []
    return CaseCard(
        row,
        predictor.rule.mix is not None,
        list(map(strip, images)),
        any(each.lesion is not None for image in images for each in image.maps.values()),
        [(each.label, each.image, photo(each.file)) for each in similar],
    )
