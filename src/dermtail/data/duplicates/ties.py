"""Keeping near-duplicates on one side of a split."""

from collections.abc import Sequence
from dataclasses import replace

from dermtail import notes
from dermtail.data.duplicates.search import near_duplicates
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.pairs import is_no_search, overruled_pairs
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.frames import TableInput
from dermtail.errors import counted, listing
from dermtail.progress import Progress


def tie_near_duplicates(
    labels: Labels,
    images: Sequence[ImageInput],
    fingerprints: Fingerprints,
    given: TableInput | None,
    encodings: Encodings,
    progress: Progress,
) -> Labels:
    """Join the groups of each pair that the search finds, unless the ``given`` table of pairs overrules it."""
    if is_no_search(given):
        notes.remark("Near-duplicates were not looked for.", public=True)
    if is_no_search(given) or not fingerprints.perceptual.any():  # Embeddings have no pixels.
        return labels
    overruled = set() if given is None else overruled_pairs(labels, given, encodings)
    pairs = near_duplicates(images, fingerprints, progress)
    pairs = pairs[labels.groups[pairs[:, 0]] != labels.groups[pairs[:, 1]]]
    if not len(pairs := pairs[[frozenset(pair) not in overruled for pair in labels.pictures()[pairs].tolist()]]):
        return labels
    text = f"{counted(len(pairs), 'pair of images seems', 'pairs of images seem')} to show one lesion twice"
    examples = listing((" = ".join(labels.ids[row] for row in pair) for pair in pairs), 3)
    notes.remark(f"{text}, and a pair is not split: {examples}. `dermtail audit` shows them.", public=f"{text}.")
    # Only the groups change, so that a split by image is still the papers' own.
    return replace(labels, groups=labels.tied(pairs).groups, stated_groups=labels.groups)
