from dataclasses import replace

import numpy as np
import pytest

from dermtail.data.cases.schema import CaseSchema
from dermtail.data.cases.table import CaseTable
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.labels import make_labels
from dermtail.data.seen import Seen
from dermtail.data.seen_index import SeenIndex
from dermtail.data.split import Split


def prints(*hashes):
    return replace(Fingerprints.unknown(len(hashes)), hashes=hashes)


@pytest.fixture
def index():
    """The last image was only tested."""
    labels = make_labels(["IMG_0001", "ISIC_0000001", "ISIC_0000002"], ["a", "b", "a"])
    split, lesions = Split(labels, np.array([0, 1, 2])), ("7", "HAM_0000001", "HAM_0000002")
    seen = Seen(split, np.array([0, 1, 0]), prints("aa", "bb", "cc"), lesions)
    return SeenIndex(seen.digests(), seen)


@pytest.mark.parametrize(
    ("image", "lesion", "digest", "mark"),
    [
        ("renamed", "new", "aa", "content"),
        ("IMG_0001", "new", "ff", ""),
        ("other", "7", "ff", ""),
        ("ISIC_0000001_downsampled", "new", "ff", "id"),
        ("other", "HAM_0000001", "ff", "id"),
        ("ISIC_0000002", "HAM_0000002", "cc", ""),
    ],
)
def test_a_copy_or_an_archives_id_is_seen_and_another_clinics_counter_is_not(index, image, lesion, digest, mark):
    cases = replace(CaseTable.of_images([image], [b""]), schema=CaseSchema("lesion"), ids=(lesion,))
    assert index.marks(cases, prints(digest)) == (mark,)
